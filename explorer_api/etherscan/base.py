"""What the actions share: their parameters, paging and failures."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from django.db.models import QuerySet

from explorer_api import queries
from explorer_api.coverage import EVERYTHING, coverage, horizon
from explorer_api.filters import Filter
from explorer_api.presenters import Json
from explorer_api.queries import Row
from indexer.models import CORE, Chain
from xchain.core import keys

WINDOW = 10_000  # rows that `page` and `offset` can reach
NO_TRANSACTIONS, NO_RECORDS, NO_DATA = "No transactions found", "No records found", "No data found"

_DEFAULT_ROWS = 1000


class Failure(Exception):
    """A reply whose status is 0."""

    def __init__(self, result: Any, message: str = "NOTOK") -> None:
        self.result, self.message = result, message


class Query:
    """One request. Names match in any case, an empty value is none, and unknown names are ignored."""

    chain: Chain

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = {name.lower(): str(value).strip() for name, value in given.items()}
        self.coverage: Json | None = None
        self.has_more = False

    def text(self, name: str, default: str = "") -> str:
        return self._given.get(name.lower()) or default

    def choice(self, name: str, *values: str) -> str:
        """The first is the default."""
        if (value := self.text(name, values[0]).lower()) not in values:
            raise Failure(f"Error! Invalid {name}: expected {' or '.join(values)}")
        return value

    def number(self, name: str, default: int | None = None) -> int:
        text = self.text(name)
        if not text and default is not None:
            return default
        if not re.fullmatch("[0-9]{1,78}|0[xX][0-9a-fA-F]{1,64}", text):
            raise Failure(f"Error! Missing or invalid {name}: expected a whole number")
        return int(text, 16 if text[:2].lower() == "0x" else 10)

    def block(self, name: str, default: int | None = None) -> int:
        if (text := self.text(name).lower()) in ("latest", "pending", "earliest"):
            return 0 if text == "earliest" else horizon(self.chain)
        return min(self.number(name, default), keys.MAX_BLOCK)

    def address(self, name: str = "address") -> bytes:
        return self.addresses(name, 1)[0]

    def addresses(self, name: str, most: int) -> list[bytes]:
        texts = self.text(name).split(",")
        if len(texts) > most > 1:
            raise Failure(f"Error! Maximum {most} addresses in {name}")
        fault = f"Error! Invalid {'contract ' if name.startswith('contract') else ''}address format"
        return [_bytes(text.strip(), 20, fault) for text in (texts if most > 1 else [self.text(name)])]

    def word(self, name: str) -> bytes:
        return _bytes(self.text(name), 32, f"Error! Invalid {name} format")

    def paging(self, default: int = _DEFAULT_ROWS) -> tuple[int, int]:
        """The rows to skip, and to give."""
        page, size = max(self.number("page", 1), 1), self.number("offset", 0) or default
        if page * size > WINDOW:
            raise Failure(
                None, f"Result window is too large, PageNo x Offset size must be less than or equal to {WINDOW}"
            )
        return (page - 1) * size, size

    def rows(
        self,
        rows: QuerySet[Row],
        *conditions: Filter,
        stage: str = CORE,
        ends: tuple[str, str] = ("startblock", "endblock"),
        span: range | None = None,
        order: str = "asc",
        size: int = _DEFAULT_ROWS,
        **columns: Any,
    ) -> list[Row]:
        """The page asked for. `order` and `size` are the defaults."""
        if span is None:
            first, last = self.block(ends[0], 0), self.block(ends[1], keys.MAX_BLOCK)
            # Clients say "no end" with a large number.
            span = range(first, EVERYTHING.stop if last > max(horizon(self.chain), self.chain.head or 0) else last + 1)
        skip, limit = self.paging(size)
        order = self.choice("sort", order, "desc" if order == "asc" else "asc")
        found, cursor = queries.page(
            rows, self.chain, *conditions, limit=limit, skip=skip, order=order, from_block=span.start,
            to_block=span.stop - 1, **columns,
        )  # fmt: skip
        self.coverage, self.has_more = coverage(self.chain, stage, span), cursor is not None
        return found


def _bytes(text: str, size: int, fault: str) -> bytes:
    if not re.fullmatch(f"0[xX][0-9a-fA-F]{{{2 * size}}}", text):
        raise Failure(fault)
    return bytes.fromhex(text[2:])


def listed(rows: list[Json], if_empty: str = NO_TRANSACTIONS) -> list[Json]:
    if not rows:
        raise Failure([], if_empty)
    return rows


def texts(**fields: Any) -> Json:
    """Every value as a string: bytes in hex, a flag as a digit, and nothing as empty."""
    return {name: _AS_TEXT.get(type(value), str)(value) for name, value in fields.items()}


_AS_TEXT: dict[type, Callable[[Any], str]] = {
    bytes: lambda value: "0x" + value.hex(),
    bool: lambda value: str(int(value)),
    type(None): lambda value: "",
}

Action = TypeVar("Action", bound=Callable[[Query], Any])

ACTIONS: dict[str, dict[str, Callable[[Query], Any]]] = {}  # by module and name, in lower case


def action(module: str, *names: str) -> Callable[[Action], Action]:
    """The function's name is the action's, unless others are given."""

    def declare(answer: Action) -> Action:
        ACTIONS.setdefault(module, {}).update(dict.fromkeys(map(str.lower, names or [answer.__name__]), answer))
        return answer

    return declare
