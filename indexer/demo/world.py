"""The demo's accounts and contracts. No EVM runs: each action changes balances and says what a node would."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from coincurve import PrivateKey

from indexer.evm.hashes import created_address, keccak, selector
from indexer.evm.records import Log
from indexer.evm.signatures import address_of
from indexer.evm.transfers import NOBODY, TRANSFER, TRANSFER_BATCH, TRANSFER_SINGLE

KEYS = {address_of(key.public_key): key for key in (PrivateKey(keccak(b"xchain demo %d" % n)) for n in range(8))}
ACCOUNTS = list(KEYS)
DEPLOYER = ACCOUNTS[0]
COIN, NFT, ITEMS, SPLITTER = (created_address(DEPLOYER, nonce) for nonce in range(4))
_APPROVAL = keccak(b"Approval(address,address,uint256)")
_CODE = bytes.fromhex("6080604052")
_UNIT = 10**18
_SUPPLY = 10**9 * _UNIT


def words(*values: int | bytes) -> bytes:
    return b"".join(v.to_bytes(32) if isinstance(v, int) else v.rjust(32, b"\0") for v in values)


def _text(value: str) -> bytes:
    return words(32, len(value)) + value.encode() + bytes(-len(value) % 32)


def _event(address: bytes, *topics: int | bytes, data: bytes = b"") -> Log:
    return Log(0, address, data, [words(topic) for topic in topics])


@dataclass
class Action:
    sender: bytes
    recipient: bytes | None
    input: bytes = b""
    logs: list[Log] = field(default_factory=list)
    value: int = 0
    payouts: list[tuple[bytes, int]] = field(default_factory=list)  # ether that the recipient passes on
    revert_data: bytes | None = None


@dataclass
class World:
    nonces: Counter[bytes] = field(default_factory=Counter)
    balances: Counter[tuple[bytes, bytes, int]] = field(default_factory=Counter)  # by token, holder and id
    owners: list[bytes] = field(default_factory=list)  # of each NFT
    ether: Counter[bytes] = field(default_factory=lambda: Counter(dict.fromkeys(ACCOUNTS, 100_000 * _UNIT)))

    def copy(self) -> "World":
        return World(self.nonces.copy(), self.balances.copy(), self.owners.copy(), self.ether.copy())

    def settle(self, action: Action, fee: int) -> None:
        """The ether that a transaction moves."""
        self.nonces[action.sender] += 1
        self.ether[action.sender] -= action.value + fee
        self.ether[action.recipient or NOBODY] += action.value - sum(amount for _, amount in action.payouts)
        for payee, amount in action.payouts:
            self.ether[payee] += amount

    def code(self, address: bytes) -> bytes:
        return _CODE if address in (COIN, NFT, ITEMS, SPLITTER) and self.nonces[DEPLOYER] else b""

    def deploy(self) -> list[Action]:
        actions = [Action(DEPLOYER, None, _CODE + bytes([n])) for n in range(4)]
        for holder in ACCOUNTS:
            actions[0].logs.append(self._move_coins(NOBODY, holder, _SUPPLY // len(ACCOUNTS)))
        return actions

    def act(self, dice: random.Random) -> Action:
        weights = {self._pay: 3, self._send_coins: 5, self._overspend: 1, self._approve: 1}
        weights |= {self._trade_nft: 2, self._trade_items: 3, self._split: 2}
        (kind,) = dice.choices(list(weights), list(weights.values()))
        return kind(dice, *dice.sample(ACCOUNTS, 2))

    def _move(self, token: bytes, sender: bytes, recipient: bytes, amount: int, token_id: int = 0) -> None:
        self.balances[token, sender, token_id] -= amount
        self.balances[token, recipient, token_id] += amount

    def _move_coins(self, sender: bytes, recipient: bytes, amount: int) -> Log:
        self._move(COIN, sender, recipient, amount)
        return _event(COIN, TRANSFER, sender, recipient, data=words(amount))

    def _pay(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        return Action(sender, other, value=dice.randrange(20 * _UNIT))

    def _send_coins(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        amount = dice.randint(0, self.balances[COIN, sender, 0] // 50)
        call = selector("transfer(address,uint256)") + words(other, amount)
        return Action(sender, COIN, call, [self._move_coins(sender, other, amount)])

    def _overspend(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        call = selector("transfer(address,uint256)") + words(other, _SUPPLY + 1)
        return Action(sender, COIN, call, revert_data=selector("Error(string)") + _text("balance too low"))

    def _approve(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        call = selector("approve(address,uint256)") + words(other, 2**256 - 1)
        return Action(sender, COIN, call, [_event(COIN, _APPROVAL, sender, other, data=words(2**256 - 1))])

    def _trade_nft(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        token_id = dice.randrange(min(len(self.owners) + 1, 100))
        if token_id == len(self.owners):
            self.owners.append(NOBODY)
            owner, call = NOBODY, selector("mint(address)") + words(other)
        else:
            sender = owner = self.owners[token_id]
            call = selector("transferFrom(address,address,uint256)") + words(owner, other, token_id)
        self.owners[token_id] = other
        self._move(NFT, owner, other, 1)
        return Action(sender, NFT, call, [_event(NFT, TRANSFER, owner, other, token_id)])

    def _trade_items(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        token_id = dice.randrange(4)
        if held := self.balances[ITEMS, sender, token_id]:
            amount = dice.randint(1, held)
            self._move(ITEMS, sender, other, amount, token_id)
            call = selector("safeTransferFrom(address,address,uint256,uint256,bytes)")
            log = _event(ITEMS, TRANSFER_SINGLE, sender, sender, other, data=words(token_id, amount))
            return Action(sender, ITEMS, call + words(sender, other, token_id, amount, 160, 0), [log])
        ids, amounts = (token_id, (token_id + 1) % 4), (dice.randint(1, 500), dice.randint(1, 500))
        for minted, amount in zip(ids, amounts, strict=True):
            self._move(ITEMS, NOBODY, sender, amount, minted)
        arrays = words(64, 160, 2, *ids, 2, *amounts)
        log = _event(ITEMS, TRANSFER_BATCH, sender, NOBODY, sender, data=arrays)
        return Action(sender, ITEMS, selector("mintBatch(uint256[],uint256[])") + arrays, [log])

    def _split(self, dice: random.Random, sender: bytes, other: bytes) -> Action:
        share, call = dice.randrange(1, _UNIT), selector("split(address)") + words(other)
        return Action(sender, SPLITTER, call, value=2 * share, payouts=[(other, share), (DEPLOYER, share)])

    def view(self, contract: bytes, call: bytes) -> bytes | None:
        """The answer to an `eth_call`, or None for a revert."""
        if not self.code(contract):
            return b""
        first, second = call[4:36], int.from_bytes(call[36:68])
        answers: dict[tuple[bytes, str], Callable[[], Any]] = {
            (COIN, "name()"): lambda: _text("Demo Coin"),
            (COIN, "symbol()"): lambda: _text("DEMO"),
            (COIN, "decimals()"): lambda: words(18),
            (COIN, "totalSupply()"): lambda: words(_SUPPLY),
            (COIN, "balanceOf(address)"): lambda: words(max(self.balances[COIN, first[12:], 0], 0)),
            (NFT, "name()"): lambda: _text("Demo Cards"),
            (NFT, "symbol()"): lambda: _text("CARD"),
            (NFT, "balanceOf(address)"): lambda: words(max(self.balances[NFT, first[12:], 0], 0)),
            (NFT, "ownerOf(uint256)"): lambda: words(*self.owners[int.from_bytes(first) :][:1]) or None,
            (ITEMS, "balanceOf(address,uint256)"): lambda: words(max(self.balances[ITEMS, first[12:], second], 0)),
        }
        found = [answer for (at, name), answer in answers.items() if at == contract and selector(name) == call[:4]]
        return found[0]() if found else None
