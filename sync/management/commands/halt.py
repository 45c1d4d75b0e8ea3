from argparse import ArgumentParser
from typing import Any

from sync import halts, streams
from sync.records import EVM
from xchain.core import commands, schema


class Command(commands.Command):
    help = "Clear a stream's halt. A running client goes on by itself."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["clear"])
        streams.add_option(parser, "such as indexer/bitcoin/mainnet", required=True)

    def handle(self, *args: Any, **options: Any) -> None:
        if (stream := options["stream"]).db_type == EVM:
            schema.prepare()
        self.stdout.write(halts.clear(stream))
