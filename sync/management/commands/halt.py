from argparse import ArgumentParser
from typing import Any

from indexer import chains
from sync import streams
from sync.evm import replication
from sync.records import EVM
from xchain.core import commands, schema
from xchain.core.errors import XchainError, one_line


class Command(commands.Command):
    help = "Clear a stream's halt. A running client goes on by itself."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["clear"])
        streams.add_option(parser, "such as indexer/bitcoin/mainnet", required=True)

    def handle(self, *args: Any, **options: Any) -> None:
        if (stream := options["stream"]).db_type == EVM:
            schema.prepare()
            was = replication.clear_halt(chain := chains.get(streams.chain_id(stream)))
            if chain.halt and not was:
                raise XchainError(f"{chain} is read from a node, and only a rollback clears its halt: {chain.halt}")
        else:
            was = streams.own_replica(stream).clear_halt()
        self.stdout.write(f"{stream}: " + (f"cleared the halt ({one_line(was['reason'])})" if was else "not halted"))
