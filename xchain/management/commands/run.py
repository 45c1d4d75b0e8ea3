import logging
from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from indexer import chains
from indexer.listening import listening
from indexer.management import options as shared
from sync import streams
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
        streams.add_source_option(parser)
        server.add_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        with server.open_port(options["host"], options["port"]) as listener:
            urls = [self._start_demo(options)] if options["demo"] else options["rpc"]
            server.prepare()
            accesses = chains.connect(urls, shared.choices(options, following=True), following=True)
            if not (accesses or settings.SYNC.enabled or options["source"]):
                raise XchainError("there is no chain to follow. Add --rpc URL, or try --demo")
            for access in accesses:
                log.info("%s: following its head", access.chain)
            with server.syncing(options["source"]), listening(accesses, options["ws"], options["workers"]):
                server.serve(listener)

    def _start_demo(self, options: dict[str, Any]) -> str:
        from indexer.demo.node import start_demo

        if options["rpc"] or options["ws"]:
            raise XchainError("--demo brings its own node; leave out --rpc and --ws")
        if not settings.DEMO_HOME:
            raise XchainError("start the demo as `xchain run --demo`, which gives it a database of its own")
        url = start_demo().url
        log.info("demo chain 138: JSON-RPC at %s", url)
        return url
