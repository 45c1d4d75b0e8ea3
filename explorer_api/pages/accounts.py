"""The pages of addresses, tokens and contracts."""

import json
from collections import defaultdict
from collections.abc import Callable

from django.http import QueryDict

from explorer_api import parameters
from explorer_api.coverage import coverage
from explorer_api.pages import notes
from explorer_api.pages.base import listed, tab_of
from explorer_api.pages.blocks import transfers
from explorer_api.presenters import Json
from explorer_api.views import addresses, blocks, traces
from explorer_api.views import contracts as rest_contracts
from explorer_api.views import tokens as rest_tokens
from indexer.abi import files
from indexer.abi.types import Fragment
from indexer.models import Chain
from indexer.stages.tokens import Tokens
from indexer.stages.traces import Traces

_OF_ADDRESS: dict[str, Callable[..., Json]] = {
    "transactions": blocks.transactions,
    "transfers": transfers,
    "internal": traces.internal_transactions,
    "held": addresses.held_by,
    "logs": blocks.logs,
    "withdrawals": blocks.withdrawals,
    "blocks": blocks.blocks,
}
_MOST_FRAGMENTS = 500
_LONGEST_ABI = 100_000  # characters of JSON that a page holds


def address(chain: Chain, query: QueryDict, address: bytes) -> Json:
    chosen = tab_of(query, _OF_ADDRESS)
    takes = parameters.KeyedPage if (tab := chosen["tab"]) == "held" else parameters.ListParameters
    found, note = listed(_OF_ADDRESS[tab], takes, query, chain, address=address), ""
    if tab == "held":
        note = notes.of_stage(chain, found["coverage"], "Balances")
    elif tab == "internal":
        note = notes.of_stage(chain, coverage(chain, Traces.name), "Internal transactions")
    account = addresses.address(chain, address)
    return chosen | {"account": account, "own": account["address"], "list": found, "note": note}


def tokens(chain: Chain, query: QueryDict) -> Json:
    found = listed(rest_tokens.tokens, parameters.KeyedPage, query, chain)
    note = notes.of_stage(chain, coverage(chain, Tokens.name), "Tokens")
    return {"title": "Tokens", "rows": "tokens", "list": found, "note": note}


def token(chain: Chain, query: QueryDict, address: bytes) -> Json:
    found = rest_tokens.token(chain, address)
    tabs = ["holders", "transfers"] + ["items"] * (found["standard"] != "erc20")
    chosen, note = tab_of(query, tabs), notes.of_stage(chain, found["coverage"], "Balances")
    if unknown := found["unknown_balances"]:
        note += f" Balances that transfers cannot tell are left out: {unknown:,}."
    if (tab := chosen["tab"]) == "transfers":
        rows, note = listed(transfers, parameters.ListParameters, query, chain, token=address), ""
    elif tab == "items":
        rows = listed(rest_tokens.nfts, parameters.NftParameters, query, chain, address)
    else:
        rows = listed(rest_tokens.holders, parameters.HolderParameters, query, chain, address)
        supply = int(found["total_supply"] or 0) if found["standard"] != "erc1155" else 0
        chosen["has_shares"] = bool(supply)
        for row in rows["results"] if supply else ():
            # The supply was read at another block, and a token can say anything.
            row["share"] = 100 * int(row["balance"]) / supply if int(row["balance"]) <= supply else None
    return chosen | {"token": found, "list": rows, "note": note}


def contracts(chain: Chain, query: QueryDict) -> Json:
    found = listed(rest_contracts.contracts, parameters.KeyedPage, query, chain)
    return {"title": "Contracts with an ABI", "rows": "contracts", "list": found}


def contract(chain: Chain, query: QueryDict, address: bytes) -> Json:
    found = rest_contracts.contract(chain, address)
    version = parameters.AbiVersion.read({name: query[name] for name in ("version",) if name in query})
    if not (found["abis"] or version):
        return {"contract": found}
    abi = rest_contracts.abi(chain, address, **version)
    fragments, kinds = files.fragments_of(abi["abi"]), defaultdict[str, list[Json]](list)
    for fragment in sorted(fragments[:_MOST_FRAGMENTS], key=lambda one: (one.kind != "function", one.name)):
        kinds[f"{fragment.kind.capitalize()}s"].append(_fragment(fragment))
    text = json.dumps(abi.pop("abi"), indent=2)
    return {
        "contract": found,
        "version": abi,
        "kinds": dict(kinds),
        "more": len(fragments[_MOST_FRAGMENTS:]),
        "json": text if len(text) <= _LONGEST_ABI else None,
    }


def _fragment(fragment: Fragment) -> Json:
    inputs = [f"{one.type.text}{' indexed' * one.indexed} {one.name}" for one in fragment.inputs]
    return {"name": fragment.name, "inputs": ", ".join(inputs), "selector": f"0x{fragment.selector.hex()}"}
