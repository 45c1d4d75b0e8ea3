from argparse import ArgumentParser
from typing import Any

from indexer import chains
from indexer.management import options as shared
from indexer.models import Chain
from indexer.verification import verify
from xchain.core import commands, schema
from xchain.core.errors import XchainError
from xchain.core.progress import progress


class Command(commands.Command):
    help = "Check stored rows against their block hashes again: exit with 0 only if all hold."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--chain", type=shared.chain_id, metavar="ID", help="default: every chain")
        parser.add_argument("--skip-senders", action="store_true", help="do not recover senders from signatures")

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare()
        chosen = list(Chain.objects.order_by("ordinal")) if options["chain"] is None else [chains.get(options["chain"])]
        if not chosen:
            self.stdout.write("This database has no chains.")
        if faults := sum(self._verify(chain, not options["skip_senders"]) for chain in chosen):
            raise XchainError(f"{faults} checks failed. Roll back to below the first such block, and index again")

    def _verify(self, chain: Chain, senders: bool) -> int:
        blocks = waived = faults = 0
        with progress(str(chain)) as report:
            for findings in verify(chain, report, senders=senders):
                blocks, waived, faults = (
                    blocks + findings.blocks,
                    waived + findings.waived,
                    faults + len(findings.faults),
                )
                for fault in findings.faults:
                    self.stderr.write(fault)
        partly = f", {waived} of them only in part (--unchecked)" if waived else ""
        self.stdout.write(f"{chain}: {blocks} blocks checked{partly}; {faults or 'no'} faults")
        return faults
