from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from indexer import chains
from indexer.management import options as shared
from indexer.models import Chain
from sync import streams
from sync.hub import Entry
from xchain import operations
from xchain.core import commands, database, schema
from xchain.core.errors import XchainError
from xchain.core.progress import progress


class Command(commands.Command):
    help = "Check stored rows against their block hashes again: exit with 0 only if all hold."

    def add_arguments(self, parser: ArgumentParser) -> None:
        which = parser.add_mutually_exclusive_group()
        which.add_argument("--chain", type=shared.chain_id, metavar="ID", help="default: every chain and stream")
        streams.add_option(which, "an XChain database")
        parser.add_argument("--skip-senders", action="store_true", help="do not recover senders from signatures")

    def handle(self, *args: Any, **options: Any) -> None:
        streams.as_chain(options)
        chosen: list[Chain] = []
        if not options["stream"]:
            schema.prepare()
            chosen = (
                list(Chain.objects.order_by("ordinal")) if options["chain"] is None else [chains.get(options["chain"])]
            )
        with_streams = options["stream"] or (settings.SYNC.enabled and options["chain"] is None)
        entries = streams.entries(options["stream"]) if with_streams else []
        if not (chosen or entries):
            raise XchainError(f"the database {database.name()} has no chains, so nothing was verified")
        faults = sum(self._verify(chain, not options["skip_senders"]) for chain in chosen)
        if faults := faults + sum(map(self._verify_stream, entries)):
            raise XchainError(operations.failed_checks(faults))

    def _verify_stream(self, entry: Entry) -> int:
        with progress(str(entry.stream)) as report:
            faults, summary = operations.verify_stream(entry, report, self.stderr.write)
        self.stdout.write(summary)
        return faults

    def _verify(self, chain: Chain, senders: bool) -> int:
        with progress(str(chain)) as report:
            faults, summary = operations.verify_chain(chain, report, self.stderr.write, senders=senders)
        self.stdout.write(summary)
        return faults
