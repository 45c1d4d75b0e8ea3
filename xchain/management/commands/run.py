import logging
from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from indexer import chains
from indexer.access import Access
from indexer.listening import listening
from indexer.management import options as shared
from sync.evm import replica
from sync.management import options as sources
from xchain import server
from xchain.core import commands
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)


class Command(commands.Command):
    help = (
        "Follow chains, fill their history and serve them. Chains and their options are remembered. "
        "With HUB_API_HOST, also serve or replicate XChain's databases."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="use a built-in chain and a temporary database")
        shared.add_node_options(parser, required=False)
        parser.add_argument("--ws", type=commands.url("ws", "wss"), action="append", default=[], metavar="URL",
                            help="a node's WebSocket URL, to hear of new blocks at once")  # fmt: skip
        sources.add(parser)
        server.add_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        with server.open_port(options["host"], options["port"]) as listener:
            urls = [self._start_demo(options)] if options["demo"] else options["rpc"]
            server.prepare()
            accesses = self._chains(urls, options)
            if not (accesses or settings.SYNC.enabled):
                raise XchainError("there is no chain to follow. Add --rpc URL or --source URL, or try --demo")
            for access in accesses:
                log.info("%s: following its head", access.chain)
            with (
                server.syncing([] if options["chain"] else options["source"], follow=True),
                listening(accesses, options["ws"], options["workers"]),
            ):
                server.serve(listener)

    def _chains(self, urls: list[str], options: dict[str, Any]) -> list[Access]:
        """Options are for the chains of the URLs that are given, or without any, for all."""
        replicas = sources.evm_replicas(options)
        choices = chains.Choices() if replicas and not urls else shared.choices(options, following=True)
        accesses = chains.connect(urls, choices, following=True)
        for access in (replicas := replica.remembered()):
            replica.warn(access)
        return [*accesses, *replicas]

    def _start_demo(self, options: dict[str, Any]) -> str:
        from indexer.demo.node import start_demo

        if options["rpc"] or options["ws"] or options["source"]:
            raise XchainError("--demo brings its own node; leave out --rpc and --ws, and --source")
        if not settings.DEMO_HOME:
            raise XchainError("start the demo as `xchain run --demo`, which gives it a database of its own")
        url = start_demo().url
        log.info("demo chain 138: JSON-RPC at %s", url)
        return url
