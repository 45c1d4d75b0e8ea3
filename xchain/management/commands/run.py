import logging
from argparse import ArgumentParser
from typing import Any

from django.conf import settings

from indexer.demo import abis
from xchain import following, server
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
        following.add_options(parser)
        server.add_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        with server.open_port(options["host"], options["port"]) as listener:
            if options["demo"]:
                options["rpc"] = [self._start_demo(options)]
            server.prepare()
            if not ((chains := following.set_up(options)) or settings.SYNC.enabled):
                raise XchainError("there is no chain to follow. Add --rpc URL or --source URL, or try --demo")
            if options["demo"]:
                abis.register(chains[0])
            with (
                server.watched("run"),
                server.syncing([] if options["chain"] else options["source"], follow=True),
                following.following(chains, options),
            ):
                server.serve(listener)

    def _start_demo(self, options: dict[str, Any]) -> str:
        from indexer.demo.node import start_demo

        if options["rpc"] or options["ws"] or options["source"]:
            raise XchainError("--demo brings its own node; leave out --rpc and --ws, and --source")
        if not settings.DEMO_HOME:
            raise XchainError("start the demo as `xchain run --demo`, which gives it a database of its own")
        url = start_demo().url
        log.info("demo chain 138: JSON-RPC at %s", url)
        return url
