import logging
import time
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from xchain import following, server
from xchain.core import commands

log = logging.getLogger(__name__)


class Command(commands.Command):
    help = (
        "Follow chains and fill their history, without serving; with --chain, those alone. "
        "If another process leads a chain, stand by to take over."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        following.add_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        server.prepare()
        only = options["chain"]
        if not (chains := [c for c in following.set_up(options) if c.chain_id in only or not only]):
            log.warning("there is no chain to follow yet; add --rpc URL, or wait for another process to add one")
        with suppress(KeyboardInterrupt), server.watched("listen"), following.following(chains, options, only):
            while True:
                time.sleep(0.2)  # a signal that another thread gets would not end a longer wait
