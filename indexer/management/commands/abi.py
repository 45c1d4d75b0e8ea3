import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from indexer import chains, registry
from indexer.abi import files
from indexer.abi.types import BadAbi
from indexer.management import options as shared
from indexer.models import ContractAbi
from indexer.stages.decoding import Decoding
from xchain.core import commands, schema, spans
from xchain.core.errors import XchainError, one_line


class Command(commands.Command):
    help = "Register a contract's ABI. Its history is decoded from the stored rows."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("action", choices=["add"])
        add("file", help="a bare ABI, or a Foundry, Hardhat or Truffle artifact; - for standard input")
        add("--chain", type=shared.chain_id, required=True, metavar="ID")
        add("--address", type=shared.address, required=True, help="the contract; for a proxy, its implementation")
        add("--name", help="default: the artifact's")
        add("--source", choices=ContractAbi.Source.values, default=ContractAbi.Source.PUBLIC.value)
        add("--verified", action="store_true", help="you have matched it to the contract's code")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            with sys.stdin.buffer if options["file"] == "-" else Path(options["file"]).open("rb") as file:
                abi = files.read_abi(file.read(files.MAX_FILE_BYTES + 1))
        except (OSError, BadAbi) as error:
            raise XchainError(f"{options['file']}: {getattr(error, 'strerror', error)}") from None
        schema.prepare()
        chain, abi = chains.get(options["chain"]), abi._replace(name=one_line(options["name"] or abi.name, 200))
        added, is_new = registry.add(chain, options["address"], abi, options["source"], verified=options["verified"])
        count = len(files.fragments_of(abi.entries))
        self.stdout.write(
            f"{chain}: {'added' if is_new else 'kept'} {added}, with {count} functions, events and errors"
        )
        Decoding().catch_up(chain)
        if left := spans.without(chain.indexed(), chain.indexed(Decoding.name)):
            self.stdout.write(f"Proxies and filters for {spans.describe(*left)} follow with the next backfill or run.")
