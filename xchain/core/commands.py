"""What all commands share: argument types, and failures as one line."""

import argparse
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.db import connection

from xchain.core.errors import XchainError, one_line
from xchain.core.http import check_url
from xchain.core.redaction import redact_urls


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with suppress(ValueError):
            if lowest <= (number := int(text, 16 if text.lower().startswith("0x") else 10)) <= highest:
                return number
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest}")

    return parse


def url(*schemes: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        try:
            return check_url(text.strip(), *schemes)
        except XchainError as error:
            raise argparse.ArgumentTypeError(error) from None

    return parse


class Error(CommandError):
    """Django prints its name before the cause."""


class Command(BaseCommand):
    requires_system_checks: list[str] = []  # they would load the whole web stack
    suppressed_base_arguments = {
        "--version", "--verbosity", "--settings", "--pythonpath", "--traceback", "--no-color", "--force-color",
    }  # fmt: skip

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand, allow_abbrev=False, **kwargs)
        report = parser.error

        def error(message: str) -> NoReturn:
            report(redact_urls(message))  # argparse repeats the arguments it does not know

        parser.error = error  # type: ignore[method-assign]
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            super().run_from_argv(argv)
        except KeyboardInterrupt:
            self.stderr.write("Stopped. What was written is whole; run the command again to go on.")
            sys.exit(130)
        finally:
            if hasattr(connection, "close_pool"):
                connection.close_pool()

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except (XchainError, DatabaseError) as error:
            cause: BaseException | None = error
            while cause := cause and cause.__context__:
                if isinstance(cause, KeyboardInterrupt):
                    raise cause from None  # it broke off a query, and the clean-up failed
            raise Error(
                error if isinstance(error, XchainError) else f"the database failed: {one_line(error)}"
            ) from error
