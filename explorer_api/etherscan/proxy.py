"""The proxy module. It passes on these methods alone, with parameters that it has checked and put together itself."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from django.conf import settings

from explorer_api import node
from explorer_api.etherscan.base import Failure, Query
from explorer_api.presenters import Json

_QUANTITIES = ("value", "gas", "gasPrice", "maxFeePerGas", "maxPriorityFeePerGas", "nonce", "type")
_SEND = "eth_sendRawTransaction"


def _tag(query: Query) -> str:
    tag = query.text("tag", "latest").lower()
    return tag if tag in ("latest", "earliest", "pending", "safe", "finalized") else hex(query.number("tag"))


def _address(query: Query, name: str = "address") -> str:
    return f"0x{query.address(name).hex()}"


def _hash(query: Query) -> list[Any]:
    return [f"0x{query.word('txhash').hex()}"]


def _data(query: Query, name: str) -> str:
    if len(text := query.text(name)) % 2 or not re.fullmatch("0x[0-9a-fA-F]*", text):
        raise Failure(f"Error! Missing or invalid {name}: expected 0x and pairs of hex digits")
    return text


def _call(query: Query) -> Json:
    call: Json = {name: _address(query, name) for name in ("from", "to") if query.text(name)}
    call |= {name: hex(query.number(name)) for name in _QUANTITIES if query.text(name)}
    if query.text("gasLimit"):  # as ethers calls it
        call["gas"] = hex(query.number("gasLimit"))
    if query.text("accessList"):
        try:  # ethers leaves its keys unquoted, and gives an empty string for no slots
            entries = re.sub(r"\b(address|storageKeys):", r'"\1":', query.text("accessList").replace('[""]', "[]"))
            call["accessList"] = msgspec.json.decode(entries, type=list[dict[str, str | list[str]]])
        except msgspec.DecodeError:
            raise Failure("Error! Invalid accessList") from None
    return call | ({"data": _data(query, "data")} if query.text("data") else {})


METHODS: dict[str, Callable[[Query], list[Any]]] = {
    "eth_blockNumber": lambda query: [],
    "eth_gasPrice": lambda query: [],
    "eth_getBlockByNumber": lambda query: [_tag(query), query.choice("boolean", "false", "true") == "true"],
    "eth_getTransactionByHash": _hash,
    "eth_getTransactionReceipt": _hash,
    "eth_getTransactionCount": lambda query: [_address(query), _tag(query)],
    "eth_getCode": lambda query: [_address(query), _tag(query)],
    "eth_getStorageAt": lambda query: [_address(query), f"0x{query.number('position'):064x}", _tag(query)],
    "eth_call": lambda query: [_call(query), _tag(query)],
    "eth_estimateGas": lambda query: [_call(query)],
    _SEND: lambda query: [_data(query, "hex")],
}


def answer(query: Query, method: str) -> Json:
    reply = {"jsonrpc": "2.0", "id": int(given) if re.fullmatch("[0-9]{1,15}", given := query.text("id")) else 1}
    try:
        if method == _SEND and not settings.API_SENDS_TRANSACTIONS:
            result = _error(
                -32601, "This server does not send transactions. Its operator can set XCHAIN_API_SEND_TRANSACTIONS=true"
            )
        elif isinstance(
            found := node.ask(query.chain, [(method, METHODS[method](query))], once=method == _SEND)[0], node.Refusal
        ):
            result = _error(found.code, found.message, **({"data": found.data} if found.data else {}))
        else:
            result = {"result": found}
    except Failure as failure:
        result = _error(-32602, failure.result)
    except node.Unavailable as error:
        result = _error(-32603, str(error))
    return reply | result


def _error(code: int, message: str, **more: str) -> Json:
    return {"error": {"code": code, "message": message, **more}}
