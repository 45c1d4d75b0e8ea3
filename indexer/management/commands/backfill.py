from argparse import ArgumentParser
from typing import Any

from indexer import chains, stages
from indexer.backfill import backfill
from indexer.management import options as shared
from indexer.node.client import LARGEST_BATCH
from xchain.core import commands, presence, schema, spans, workers
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Index a range of blocks and exit: with 0 only if all of it is done."

    def add_arguments(self, parser: ArgumentParser) -> None:
        shared.add_node_options(parser, required=True)
        add = parser.add_argument
        add("--to", dest="last", type=shared.block_number, metavar="N", help="the last block (default: the head)")
        add("--batch-size", type=commands.whole_number(1, 10**6), default=LARGEST_BATCH, metavar="N",
            help="the most calls in one request (default: adapts, up to 1000)")  # fmt: skip

    def handle(self, *args: Any, **options: Any) -> None:
        first, last = options["first"], options["last"]
        if last is not None and last < (first or 0):
            raise XchainError(f"--to {last} lies below --from {first}")
        workers.warm_up()
        workers.tune_for_jobs()
        schema.prepare()
        (access,) = chains.connect(options["rpc"], shared.choices(options, following=False), following=False)
        access.largest_batch = options["batch_size"]
        with presence.present("backfill"):
            span = backfill(access, first, last, stages.chosen(shared.skipped(options) or ()), options["workers"])
        self.stdout.write(f"{access.chain}: {spans.describe(span)} indexed")
