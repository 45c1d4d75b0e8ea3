"""Logs a trouble once, however often it recurs, and once more when it is over."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error, connection

from xchain.core.errors import XchainError, one_line
from xchain.core.redaction import redact_urls


class Complaint:
    def __init__(self, log: logging.Logger, what: str) -> None:
        self._log, self._what, self._made = log, what, False

    def make(self, cause: object, *, trace: bool = False) -> None:
        if not self._made:
            text = redact_urls(one_line(str(cause) or type(cause).__name__))
            self._log.error("%s: %s", self._what, text, exc_info=trace)
        self._made = True

    def clear(self) -> None:
        if self._made:
            self._log.info("no longer so: %s", self._what)
        self._made = False

    @contextmanager
    def catching(self) -> Iterator[None]:
        """For one round of a loop that neither a database that is away nor a bug may end."""
        try:
            yield
        except Exception as error:
            connection.close()  # it may be broken
            self.make(error, trace=not isinstance(error, XchainError | Error))
        else:
            self.clear()
