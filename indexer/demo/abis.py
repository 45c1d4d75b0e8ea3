"""The ABIs of the demo's contracts, so that its pages have something decoded to show."""

import json
from typing import Any

from indexer import registry
from indexer.abi import files
from indexer.demo.world import COIN, ITEMS, NFT, SPLITTER
from indexer.models import Chain, ContractAbi

# A name with a capital is an event's.
_DECLARED = {
    (COIN, "DemoCoin"): [
        "transfer: address to, uint256 value",
        "approve: address spender, uint256 value",
        "balanceOf: address owner",
        "Transfer: address indexed from, address indexed to, uint256 value",
        "Approval: address indexed owner, address indexed spender, uint256 value",
    ],
    (NFT, "DemoCards"): [
        "mint: address to",
        "transferFrom: address from, address to, uint256 tokenId",
        "ownerOf: uint256 tokenId",
        "Transfer: address indexed from, address indexed to, uint256 indexed tokenId",
    ],
    (ITEMS, "DemoItems"): [
        "mintBatch: uint256[] ids, uint256[] values",
        "safeTransferFrom: address from, address to, uint256 id, uint256 value, bytes data",
    ],
    (SPLITTER, "Splitter"): ["split: address partner"],
}


def _entry(declaration: str) -> dict[str, Any]:
    name, parameters = declaration.split(": ")
    inputs = [
        {"name": words[-1], "type": words[0]} | ({"indexed": "indexed" in words} if name[0].isupper() else {})
        for words in map(str.split, parameters.split(", "))
    ]
    return {"type": "event" if name[0].isupper() else "function", "name": name, "inputs": inputs}


def register(chain: Chain) -> None:
    for (address, name), declarations in _DECLARED.items():
        abi = files.read_abi(json.dumps(list(map(_entry, declarations))).encode())
        registry.add(chain, address, abi._replace(name=name), ContractAbi.Source.PUBLIC, verified=True)
