from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.conf import settings

from indexer import chains, store
from indexer.management import options as shared
from indexer.models import Chain, SearchIndex
from indexer.stages.search import Search
from xchain.core import commands, schema, spans
from xchain.core.errors import XchainError
from xchain.core.progress import progress


class Command(commands.Command):
    help = "Fill a new index at SEARCH_URL from the stored blocks, and delete the old one. It needs no node."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["rebuild"])
        parser.add_argument("--chain", type=shared.chain_id, metavar="ID", help="default: every chain")

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.SEARCH_URL:
            raise XchainError("SEARCH_URL is not set. Search in SQL needs no rebuilding")
        schema.prepare()
        chosen = list(Chain.objects.order_by("ordinal")) if options["chain"] is None else [chains.get(options["chain"])]
        if not chosen:
            raise XchainError("no chain is indexed yet; run backfill first")
        for chain in chosen:
            name = _rebuild(chain)
            self.stdout.write(f"{chain}: the index {name} has {spans.describe(*chain.indexed(Search.name))}")


def _rebuild(chain: Chain) -> str:
    stage, indexes, started = Search(), SearchIndex.objects.filter(chain=chain), False
    with progress(f"{chain} search") as report:
        while True:
            store.refresh(chain)
            with suppress(store.Overtaken):  # `run` may be at work too
                if not started:
                    stage.start_afresh(chain, indexes.first())
                    started = True
                if not (span := stage.next_span(chain)):
                    return indexes.get().name
                stage.execute(chain, None, span)
            report(sum(map(len, chain.indexed(stage.name))), sum(map(len, chain.indexed())))
