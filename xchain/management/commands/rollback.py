import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from indexer import chains
from indexer.management import options as shared
from sync import streams
from xchain import operations
from xchain.core import commands, keys, schema, spans
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Remove everything above a block, and clear a halt."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument("--chain", type=shared.chain_id, metavar="ID", help="an EVM chain")
        streams.add_option(which, "an XChain replica")
        add("--to", type=commands.whole_number(-1, keys.MAX_BLOCK - 1), required=True, metavar="N",
            help="the last block to keep; -1 keeps none")  # fmt: skip
        add("--yes", action="store_true", help="do not ask")

    def handle(self, *args: Any, **options: Any) -> None:
        streams.as_chain(options)
        self._asks = not options["yes"]
        if not (owner := options["stream"]):
            schema.prepare()
            owner = chains.get(options["chain"])
        self.stdout.write(operations.roll_back(owner, options["to"], self._confirm))

    def _confirm(self, doomed: Sequence[range], owner: object) -> None:
        if doomed and self._asks:
            self.stdout.write(f"Remove {spans.describe(*doomed)} of {owner}? [y/N] ", ending="")
            self.stdout.flush()
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise XchainError("nothing was removed; answer y, or add --yes")
