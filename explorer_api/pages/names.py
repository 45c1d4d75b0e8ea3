"""What the addresses on a page are called, and the units of its tokens."""

from collections.abc import Iterator
from typing import Any

from explorer_api import holdings
from explorer_api.presenters import Json
from indexer.models import Chain

_KEYS = {"address", "from", "to", "token", "miner", "contract_address", "creator", "factory", "owner"}
_COINS = {56: "BNB", 100: "xDAI", 137: "POL", 43114: "AVAX"}  # by chain id; the rest are taken to use ether


def _addresses(value: Any) -> Iterator[bytes]:
    if isinstance(value, list):
        for item in value:
            yield from _addresses(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _KEYS and isinstance(item, str):
                yield bytes.fromhex(item[2:])
            elif isinstance(item, list | dict) and key not in ("args", "abi", "extra"):  # their keys are foreign
                yield from _addresses(item)


class Names:
    def __init__(self, chain: Chain, shown: Any) -> None:
        self.coin = _COINS.get(chain.chain_id, "ETH")
        addresses = set(_addresses(shown))
        self.tokens = {
            f"0x{address.hex()}": row for address, row in holdings.described(chain, addresses).items() if row.standard
        }
        abis = chain.abis.filter(address__in=addresses).order_by("version").values_list("address", "name")
        self.called = {f"0x{address.hex()}": name for address, name in abis if name}
        self.called |= {address: row.name for address, row in self.tokens.items() if row.name}


def with_ids(chain: Chain, transfers: list[Json]) -> list[Json]:
    """An early ERC-721's transfer looks like an ERC-20's, with the id where the amount would be."""
    known = holdings.described(chain, (bytes.fromhex(row["token"][2:]) for row in transfers))
    early = {f"0x{address.hex()}" for address, token in known.items() if token.unindexed_ids}
    return [
        row | {"token_id": row["value"], "value": "1"} if row["token"] in early and row["token_id"] is None else row
        for row in transfers
    ]
