"""What follows from an indexer's ledger: balances, supplies, and which offer holds a token's ownership."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import groupby

from sync.errors import Divergence, Refused
from sync.mariadb.session import numbers
from sync.mariadb.store import Store
from sync.records import Part, Row
from xchain.core.errors import one_line

_EXACT = Context(prec=300, rounding=ROUND_HALF_UP)
_PLACES = 18
_BATCH = 400
_OFFERS = {"orders": "order", "swaps": "swap", "dispensers": "dispenser"}
OFFER_TABLES = {"tokens", *_OFFERS, *(f"{kind}_statuses" for kind in _OFFERS.values())}
SIGNS = {"credits": 1, "debits": -1}
_SUPPLY_SIGNS = SIGNS | {"escrows": 1}


def units(amount: str | None) -> int:
    """In units of the 18th decimal place, to which it is rounded."""
    whole, _, fraction = (amount or "0").partition(".")
    if len(fraction) <= _PLACES and (whole + fraction).isdecimal():
        return int(whole + fraction.ljust(_PLACES, "0"))
    try:
        return int(_EXACT.quantize(_EXACT.scaleb(Decimal(amount or 0), _PLACES), 1))
    except (ArithmeticError, ValueError):
        raise Refused(f"the amount {one_line(amount, 40)!r} is not a number") from None


def as_text(count: int, places: int = _PLACES) -> str:
    step = 10 ** (_PLACES - min(max(places, 0), _PLACES))
    whole, fraction = divmod((abs(count) + step // 2) // step * step, 10**_PLACES)
    text = f"{whole}.{fraction:018d}".rstrip("0").rstrip(".")
    return f"-{text}" if count < 0 and text != "0" else text


class Balances:
    """Moves balances by differences, so the cost does not grow with an account's history."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._moves: dict[tuple[int, int], int] = defaultdict(int)

    def move(self, rows: Iterable[Row], sign: int) -> None:
        for address, tick, amount in rows:
            if address is not None and tick is not None:
                self._moves[address, tick] += sign * units(amount)

    def write(self, above: int = 0) -> None:
        """If more than `above` accounts wait."""
        if len(self._moves) > above:
            moves = sorted(item for item in self._moves.items() if item[1])
            self._moves.clear()
            for at in range(0, len(moves) * self._store.catalog.has("balances"), _BATCH):
                self._write(dict(moves[at : at + _BATCH]))

    def _write(self, moves: dict[tuple[int, int], int]) -> None:
        pairs = ",".join(f"({address:d},{tick:d})" for address, tick in moves)
        ids = {}
        for key, address, tick, amount in self._store.session.rows(
            f"SELECT id, address_id, tick_id, amount FROM balances WHERE (address_id, tick_id) IN ({pairs})"
        ):
            ids[address, tick] = key
            moves[address, tick] += units(amount)
        rows: list[Row] = [(ids.get(pair), *pair, as_text(total)) for pair, total in moves.items() if total]
        self._store.insert(Part("", "balances", ("id", "address_id", "tick_id", "amount"), rows), upsert=True)
        if emptied := [key for pair, key in ids.items() if not moves[pair]]:
            self._store.session.rows(f"DELETE FROM balances WHERE id IN ({numbers(emptied)})")


def check_balances(store: Store, height: int) -> Iterator[Divergence]:
    if not store.catalog.has("balances"):
        return
    signs = {table: sign for table, sign in SIGNS.items() if store.catalog.has(table)} | {"balances": 0}
    union = " UNION ALL ".join(
        f"SELECT address_id, tick_id, {sign}, amount FROM {table} WHERE address_id IS NOT NULL AND tick_id IS NOT NULL"
        for table, sign in signs.items()
    )
    rows = (row for _, batch in store.session.stream(f"{union} ORDER BY 1, 2") for row in batch)
    wrong: list[Divergence] = []
    for (address, tick), entries in groupby(rows, lambda row: row[:2]):
        total, held = 0, []
        for _, _, sign, amount in entries:
            if sign:
                total += sign * units(amount)
            else:
                held.append(units(amount))
        if (sum(held) != total or len(held) > 1) and len(wrong) < 100:
            field, computed, stored = f"balance of address {address} in tick {tick}", as_text(total), as_text(sum(held))
            mismatch = {"field": field, "computed": computed, "committed": stored}
            text = f"the {field} is {stored}, but the ledger gives {computed}"
            wrong.append(Divergence("balance-divergence", height, text, [mismatch]))
    yield from wrong


class Lost:
    """The ledger rows that a rollback removes."""

    def __init__(self, store: Store) -> None:
        self._store, self._balances = store, Balances(store)
        self._supplies: dict[int, int] = defaultdict(int)

    def add(self, table: str, rows: list[Row]) -> None:
        self._balances.move(rows, -SIGNS.get(table, 0))
        for _, tick, amount in rows:
            if tick is not None:
                self._supplies[tick] += _SUPPLY_SIGNS[table] * units(amount)

    def settle(self) -> None:
        """After the rows have gone."""
        self._balances.write()
        lost = {tick: count for tick, count in self._supplies.items() if count}
        query = "SELECT t.id, t.tick_id, t.supply, t.decimals FROM tokens t WHERE t.tick_id IN ({ticks})"
        updates = []
        for key, tick, supply, decimals in self._store.run([query], ticks=numbers(lost))[0] if lost else []:
            places = int(decimals or 0)
            rounded = lost[tick] != units(as_text(lost[tick], places))  # then a difference would round twice
            total = self._supply(tick) if rounded else units(supply) - lost[tick]
            updates.append(f"UPDATE tokens SET supply = '{as_text(total, places)}' WHERE id = {key:d}")
        for at in range(0, len(updates), _BATCH):
            self._store.session.rows(*updates[at : at + _BATCH])

    def _supply(self, tick: int) -> int:
        return sum(
            sign * units(amount)
            for table, sign in _SUPPLY_SIGNS.items()
            if self._store.catalog.has(table)
            for _, rows in self._store.session.stream(f"SELECT amount FROM {table} WHERE tick_id = {tick:d}")
            for (amount,) in rows
        )


def offered_ticks(store: Store, first_action: int) -> set[int]:
    """Those whose ownership an action from this one on has offered, or whose offer it has changed."""
    queries = [
        query
        for table, kind in _OFFERS.items()
        for query in (
            f"SELECT o.give_tick_id FROM {table} o WHERE o.action_index >= {{first}} AND o.give_ownership = 1",
            f"SELECT STRAIGHT_JOIN o.give_tick_id FROM {kind}_statuses s JOIN {table} o "
            f"ON o.action_index = s.{kind}_action_index WHERE s.action_index >= {{first}} AND o.give_ownership = 1",
        )
    ]
    return {tick for rows in store.run(queries, first=first_action) for (tick,) in rows if tick is not None}


def settle_ownership(store: Store, ticks: set[int]) -> None:
    if not ticks:
        return
    live = [
        f"SELECT o.give_tick_id, o.action_index FROM {table} o WHERE o.give_ownership = 1 "
        f"AND o.give_tick_id IN ({{ticks}}) "
        f"AND (SELECT n.status FROM {kind}_statuses s LEFT JOIN index_statuses n ON n.id = s.status_id "
        f"WHERE s.{kind}_action_index = o.action_index ORDER BY s.action_index DESC LIMIT 1) "
        "IN ('open', 'cancelling', 'expiring')"
        for table, kind in _OFFERS.items()
    ]
    stored = "SELECT t.id, t.tick_id, t.escrow_action_index FROM tokens t WHERE t.tick_id IN ({ticks})"
    tokens, *offers = store.run([stored, *live], ticks=numbers(ticks))
    holder: dict[int, int] = dict(
        sorted((offer for rows in offers for offer in rows), reverse=True)
    )  # the lowest comes last
    store.session.rows(*(
        f"UPDATE tokens SET escrow_action_index = {store.session.text(holder.get(tick))} WHERE id = {key:d}"
        for key, tick, now in tokens
        if now != holder.get(tick)
    ))  # fmt: skip
