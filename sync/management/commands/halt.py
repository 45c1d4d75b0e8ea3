from argparse import ArgumentParser
from typing import Any

from sync import streams
from xchain.core import commands
from xchain.core.errors import one_line


class Command(commands.Command):
    help = "Clear a stream's halt. A running client goes on by itself."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["clear"])
        streams.add_option(parser, "such as indexer/bitcoin/mainnet", required=True)

    def handle(self, *args: Any, **options: Any) -> None:
        was = streams.own_replica(stream := options["stream"]).clear_halt()
        self.stdout.write(f"{stream}: " + (f"cleared the halt ({one_line(was['reason'])})" if was else "not halted"))
