import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from indexer import chains, reorgs
from indexer.management import options as shared
from sync import streams
from sync.records import Stream
from xchain.core import commands, keys, schema, spans
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Remove everything above a block, and clear a halt."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument("--chain", type=shared.chain_id, metavar="ID")
        streams.add_option(which, "an XChain replica")
        add("--to", type=commands.whole_number(-1, keys.MAX_BLOCK - 1), required=True, metavar="N",
            help="the last block to keep; -1 keeps none")  # fmt: skip
        add("--yes", action="store_true", help="do not ask")

    def handle(self, *args: Any, **options: Any) -> None:
        streams.as_chain(options)
        self._asks = not options["yes"]
        if options["stream"]:
            self._stream(options["stream"], options["to"])
        else:
            self._chain(options["chain"], options["to"])

    def _chain(self, chain_id: int, keep: int) -> None:
        schema.prepare()
        chain = chains.get(chain_id)
        doomed = spans.intersect(chain.indexed(), [range(keep + 1, keys.MAX_BLOCK + 1)])
        self._confirm(doomed, chain)
        reorgs.rollback(chain, keep)
        self._report(doomed, chain, bool(chain.halt))

    def _stream(self, stream: Stream, keep: int) -> None:
        replica = streams.own_replica(stream)
        tip, _, halt = replica.stored_state()
        doomed = [range(keep + 1, tip.height + 1)] if tip and tip.height > keep else []
        replica.remove_above(keep, streams.peers(stream), lambda: self._confirm(doomed, stream))
        self._report(doomed, stream, bool(halt))

    def _confirm(self, doomed: Sequence[range], owner: object) -> None:
        if doomed and self._asks:
            self.stdout.write(f"Remove {spans.describe(*doomed)} of {owner}? [y/N] ", ending="")
            self.stdout.flush()
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise XchainError("nothing was removed; answer y, or add --yes")

    def _report(self, doomed: Sequence[range], owner: object, halted: bool) -> None:
        self.stdout.write(f"{owner}: removed {spans.describe(*doomed)}{' and cleared the halt' if halted else ''}")
