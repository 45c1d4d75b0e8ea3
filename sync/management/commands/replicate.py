from argparse import ArgumentParser
from typing import Any

from sync import service, streams
from xchain.core import commands
from xchain.core.errors import XchainError


class Command(commands.Command):
    help = "Bring replicas to their sources' tip, and exit: with 0 only if all got there."

    def add_arguments(self, parser: ArgumentParser) -> None:
        streams.add_source_option(parser)
        streams.add_option(parser, "default: every stream that the hub lists")

    def handle(self, *args: Any, **options: Any) -> None:
        entries = streams.entries(options["stream"])
        sources, failures = service.client_sources(options["source"]), []
        if not entries:
            raise XchainError("the hub lists no stream")
        for entry in entries:
            try:
                tip = service.new_follower(service.open_database(entry), sources).replicate()
            except XchainError as error:
                failures.append(str(error))
            else:
                self.stdout.write(
                    f"{entry.stream}: " + (f"at block {tip.height}" if tip else "its sources have no blocks")
                )
        if failures:
            raise XchainError("\n".join(failures))
