"""The pages of blocks and transactions."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from django.http import QueryDict

from explorer_api import parameters
from explorer_api.coverage import tip
from explorer_api.pages import notes
from explorer_api.pages.base import listed, tab_of
from explorer_api.pages.names import with_ids
from explorer_api.presenters import Json
from explorer_api.views import blocks as rest
from explorer_api.views import traces
from indexer.evm.transfers import NOBODY
from indexer.models import Chain

_MOST_SHOWN = 200  # of a transaction's events, transfers or calls
_DEEPEST = 10  # levels that are indented
_TYPES = {0: "legacy", 1: "access list", 2: "EIP-1559", 3: "blob", 4: "set code"}


def blocks(chain: Chain, query: QueryDict) -> Json:
    return {"title": "Blocks", "rows": "blocks", "list": listed(rest.blocks, parameters.ListParameters, query, chain)}


def transactions(chain: Chain, query: QueryDict) -> Json:
    found = listed(rest.transactions, parameters.ListParameters, query, chain)
    return {"title": "Transactions", "rows": "transactions", "list": found}


def transfers(chain: Chain, **given: Any) -> Json:
    found = rest.transfers(chain, **given)
    return found | {"results": with_ids(chain, found["results"])}


def block(chain: Chain, query: QueryDict, block: int | bytes) -> Json:
    found = rest.block(chain, block)
    routes: dict[str, Callable[..., Json]] = {"transactions": rest.transactions, "transfers": transfers}
    if found["withdrawals_root"]:
        routes["withdrawals"] = rest.withdrawals
    chosen = tab_of(query, routes)
    route = routes[chosen["tab"]]
    return chosen | {
        "header": found,
        "above": (tip(chain) or 0) - found["number"],
        "burnt": _product(found["base_fee_per_gas"], found["gas_used"]),
        "list": listed(route, parameters.ListParameters, query, chain, block=found["number"], order="asc"),
    }


def transaction(chain: Chain, query: QueryDict, hash: bytes) -> Json:
    found, trace = rest.transaction(chain, hash), traces.trace(chain, hash)
    logs, moves, frames = found.pop("logs"), with_ids(chain, found.pop("token_transfers")), trace["results"] or []
    inner = traces.internal_transactions(chain, transaction=hash, limit=_MOST_SHOWN, order="asc") if frames[1:] else {}
    fee = _product(found["effective_gas_price"] or found["gas_price"], found["gas_used"])
    return {
        "tx": found,
        "kind": _TYPES.get(found["type"]),
        "above": (tip(chain) or 0) - found["block_number"],
        "fee": fee,
        "blob_fee": _product(found["blob_gas_price"], found["blob_gas_used"]),
        "reason": frames and (frames[0]["revert_reason"] or frames[0]["error"]),
        "events": _some(logs),
        "transfers": _some(moves),
        "changes": _some(_net_changes(moves)) if moves[1:] else None,
        "moved": inner,
        "calls": _some([frame | {"indent": min(len(frame["trace_address"]), _DEEPEST)} for frame in frames]),
        "trace_note": "" if frames else notes.of_stage(chain, trace["coverage"], "Its calls"),
    }


def _product(price: str | None, gas: str | None) -> int | None:
    return None if price is None or gas is None else int(price) * int(gas)


def _some(rows: list[Json]) -> Json:
    return {"results": rows[:_MOST_SHOWN], "count": len(rows), "more": len(rows[_MOST_SHOWN:])}


def _net_changes(transfers: list[Json]) -> list[Json]:
    net: Counter[tuple[str, str, str | None]] = Counter()
    for row in transfers:
        net[row["from"], row["token"], row["token_id"]] -= int(row["value"])
        net[row["to"], row["token"], row["token_id"]] += int(row["value"])
    return [
        {"address": holder, "token": token, "token_id": token_id, "value": abs(change), "gained": change > 0}
        for (holder, token, token_id), change in sorted(net.items(), key=lambda item: item[0][0])
        if change and holder != f"0x{NOBODY.hex()}"
    ]
