from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from indexer import signatures
from indexer.abi import files
from indexer.abi.types import BadAbi, Fragment
from xchain.core import commands, schema
from xchain.core.database import writing
from xchain.core.errors import XchainError

_AT_ONCE = 10_000


class Command(commands.Command):
    help = "Add a signature, or import a file with one on each line."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["add", "import"])
        parser.add_argument(
            "what", metavar="SIGNATURE|FILE", help="as in transfer(address,uint256) or 'event Paused()'"
        )
        parser.add_argument("--selector", help="with add: refuse the signature unless it hashes to this")

    def handle(self, *args: Any, **options: Any) -> None:
        schema.prepare()
        if options["action"] == "add":
            fragment = files.read_signature(options["what"], options["selector"])
            self._store([fragment], "submitted")
            self.stdout.write(f"0x{fragment.selector.hex()} {fragment.declaration}")
            return
        try:
            with Path(options["what"]).open(encoding="utf-8-sig") as file:
                good, bad = self._import(files.lines_of(file))
        except (OSError, UnicodeDecodeError) as error:
            raise XchainError(f"{options['what']}: {getattr(error, 'strerror', 'not UTF-8 text')}") from None
        self.stdout.write(f"{good} signatures imported")
        if bad or not good:
            raise XchainError(f"{bad} lines were left out" if bad else f"{options['what']} holds no signature")

    def _import(self, lines: Iterable[str]) -> tuple[int, int]:
        good = bad = 0
        batch: list[Fragment] = []
        for number, line in enumerate(lines, 1):
            try:
                batch += filter(None, [files.read_signature_line(line)])
            except BadAbi as error:
                bad += 1
                self.stderr.write(f"line {number}: {error}")
            if len(batch) == _AT_ONCE:
                good, batch = good + self._store(batch, "imported"), []
        return good + self._store(batch, "imported"), bad

    def _store(self, fragments: list[Fragment], source: str) -> int:
        with writing(bulk=True):
            signatures.add(fragments, source)
        return len(fragments)
