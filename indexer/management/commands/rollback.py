import sys
from argparse import ArgumentParser
from typing import Any

from indexer import chains, reorgs
from indexer.management import options as shared
from xchain.core import commands, keys, schema, spans
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Remove everything above a block, and clear a halt."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--chain", type=shared.chain_id, required=True, metavar="ID")
        add("--to", type=commands.whole_number(-1, keys.MAX_BLOCK - 1), required=True, metavar="N",
            help="the last block to keep; -1 keeps none")  # fmt: skip
        add("--yes", action="store_true", help="do not ask")

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare()
        chain, keep = chains.get(options["chain"]), options["to"]
        doomed = spans.intersect(chain.indexed(), [range(keep + 1, keys.MAX_BLOCK + 1)])
        if doomed and not options["yes"]:
            self.stdout.write(f"Remove {spans.describe(*doomed)} of {chain}? [y/N] ", ending="")
            self.stdout.flush()
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise XchainError("nothing was removed; answer y, or add --yes")
        reorgs.rollback(chain, keep)
        self.stdout.write(f"{chain}: removed {spans.describe(*doomed)}{' and cleared the halt' if chain.halt else ''}")
