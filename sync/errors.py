"""How replication fails. The class decides what the client does next."""

from typing import Any

from xchain.core.errors import XchainError


class DatabaseFailed(XchainError):
    """A database is away, or would not run a statement."""


class WrongDatabase(XchainError):
    """This database must not be written as a replica."""


class Unreachable(XchainError):
    """A peer did not answer, or asked for a pause."""

    def __init__(self, text: str, retry_after: float = 0) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class Moved(XchainError):
    """A tip changed between two steps, so the work must start again."""


class Refused(XchainError):
    """A peer's input is malformed or past a limit."""


class Misfit(Refused):
    """Rows do not fit the replica's tables."""


class LookupsDiffer(Refused):
    """The source numbers its lookups differently from the replica."""


class Divergence(XchainError):
    """Grounds for a halt, under one of the protocol's reasons."""

    def __init__(self, reason: str, height: int, text: str, mismatches: list[dict[str, Any]] | None = None) -> None:
        super().__init__(text)
        self.reason, self.height, self.mismatches = reason, height, mismatches or [{"cause": text}]
