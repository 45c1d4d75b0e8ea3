from argparse import ArgumentParser
from typing import Any

from indexer import chains, reorgs
from indexer.access import Access
from indexer.management import options as shared
from indexer.models import Chain
from indexer.node.state import NoState
from indexer.reconciliation import reconcile
from indexer.stages.balances import Balances
from xchain.core import commands, schema
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Compare token balances with balanceOf, correct those that differ, and read tokens' metadata again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--chain", type=shared.chain_id, metavar="ID", help="default: every chain that has balances")
        add("--token", type=shared.address, metavar="ADDRESS", help="default: every token")
        add(
            "--rpc", type=commands.url("http", "https"), action="append", metavar="URL", help="default: the chain's own"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare()
        having = [chain for chain in Chain.objects.order_by("ordinal") if chain.indexed(Balances.name)]
        if not (chosen := having if options["chain"] is None else [chains.get(options["chain"])]):
            raise XchainError("no chain has balances yet; run backfill without --core-only first")
        for chain in chosen:
            if not (urls := options["rpc"] or chain.rpc_urls):
                raise XchainError(f"{chain} has no node; add --rpc URL")
            source = Access(chain, urls).node_source()
            reorgs.settle(chain, source)
            checked = corrected = unanswered = block = 0
            try:
                for findings in reconcile(chain, source, options["token"]):
                    checked, corrected = checked + findings.checked, corrected + findings.corrected
                    unanswered, block = unanswered + findings.unanswered, findings.block
            except NoState as error:
                raise XchainError(f"{error}. Index up to the head first, or give an archive node by --rpc") from None
            outcome = f"{corrected} corrected; {unanswered} got no answer"
            self.stdout.write(f"{chain}: {checked} balances checked at block {block}, {outcome}")
