from argparse import ArgumentParser
from typing import Any

from xchain import server
from xchain.core import commands


class Command(commands.Command):
    help = "Serve the index, without indexing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        server.add_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        with server.open_port(options["host"], options["port"]) as listener:
            server.prepare()
            with server.watched("serve"), server.syncing(follow=False):
                server.serve(listener)
