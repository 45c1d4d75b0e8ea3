"""Mines the demo's blocks, with real signatures and roots, and replaces them in reorgs."""

import random
import zlib
from typing import Any

import msgspec

from indexer.demo import rendering
from indexer.demo.world import ACCOUNTS, KEYS, Action, World
from indexer.evm import encoding, rlp, signatures
from indexer.evm.hashes import NO_UNCLES, bloom, created_address, keccak, list_root
from indexer.evm.records import Header, Transaction, Withdrawal

CHAIN_ID = 138
BLOCK_SECONDS = 2
_BASE_FEE = 10**9
_KEPT_STATES = 512  # as Besu does

Json = dict[str, Any]


class DemoChain:
    """The same seed, start time and calls give the same chain."""

    def __init__(self, seed: int = 0, start_time: int = 1_750_000_000, chain_id: int = CHAIN_ID) -> None:
        self.chain_id, self._dice, self._start_time = chain_id, random.Random(seed), start_time
        self._blocks: list[bytes] = []  # compressed, so that a demo can run for days
        self._numbers: dict[str, int] = {}  # by block hash and transaction hash
        self.worlds: dict[int, World] = {}  # after each recent block
        self._seal(World(), [])

    @property
    def head(self) -> int:
        return len(self._blocks) - 1

    def entry(self, number: int) -> Json | None:
        """A block as {"block", "receipts", "calls"}, in a node's JSON."""
        if 0 <= number <= self.head:
            return msgspec.json.decode(zlib.decompress(self._blocks[number]), type=Json)
        return None

    def number_of(self, hash: str) -> int:
        return self._numbers.get(hash.lower(), -1)

    def mine(self, count: int = 1) -> None:
        for _ in range(count):
            world = self.worlds[self.head].copy()
            size = max(0, self._dice.randint(-1, 7))
            self._seal(world, [world.act(self._dice) for _ in range(size)] if self.head else world.deploy())

    def reorg(self, depth: int, length: int) -> None:
        """Replace the top `depth` blocks with `length` others."""
        for _ in range(depth):
            block = (self.entry(self.head) or {})["block"]
            for hash in (block["hash"], *(tx["hash"] for tx in block["transactions"])):
                del self._numbers[hash]
            del self.worlds[self.head], self._blocks[-1]
        self.mine(length)

    def _seal(self, world: World, actions: list[Action]) -> None:
        number, dice, spent = self.head + 1, self._dice, 0
        transactions, miner = [], ACCOUNTS[number % 4]
        for action in actions:
            transactions.append(tx := self._sign(action, world.nonces[action.sender]))
            price = tx.effective_gas_price or 0
            world.settle(action, tx.gas_used * price)
            world.ether[miner] += tx.gas_used * (price - _BASE_FEE)
            tx.cumulative_gas_used = spent = spent + tx.gas_used
        withdrawals = [Withdrawal(number // 8, 1, ACCOUNTS[1], dice.randrange(10**8))] if number % 8 == 7 else []
        world.ether.update({withdrawal.address: withdrawal.amount * 10**9 for withdrawal in withdrawals})
        receipts = [encoding.receipt(tx, bloom(a.logs), a.logs) for tx, a in zip(transactions, actions, strict=True)]
        parent = self.entry(number - 1)
        header = Header(
            number=number,
            hash=b"",
            parent_hash=bytes.fromhex(parent["block"]["hash"][2:]) if parent else bytes(32),
            uncles_hash=NO_UNCLES,
            miner=miner,
            state_root=dice.randbytes(32),
            transactions_root=list_root([encoding.transaction(tx) for tx in transactions]),
            receipts_root=list_root(receipts),
            logs_bloom=bloom(log for action in actions for log in action.logs),
            difficulty=0,
            gas_limit=30_000_000,
            gas_used=spent,
            timestamp=self._start_time + BLOCK_SECONDS * number,
            extra_data=b"xchain demo",
            mix_hash=dice.randbytes(32),
            nonce=bytes(8),
            base_fee_per_gas=_BASE_FEE,
            withdrawals_root=list_root([encoding.withdrawal(withdrawal) for withdrawal in withdrawals]),
        )
        header.hash = keccak(encoding.header(header, header.extra_data))
        self._blocks.append(
            zlib.compress(msgspec.json.encode(rendering.entry(header, transactions, actions, withdrawals)))
        )
        self._numbers |= {"0x" + hash.hex(): number for hash in (header.hash, *(tx.hash for tx in transactions))}
        self.worlds[number] = world
        self.worlds.pop(number - _KEPT_STATES, None)

    def _sign(self, action: Action, nonce: int) -> Transaction:
        kind, tip = self._dice.choice((0, 1, 2, 2, 2)), self._dice.randrange(_BASE_FEE)
        price = _BASE_FEE + tip
        gas_used = 21_000 + 16 * len(action.input) + 24_000 * len(action.logs) + 9_000 * len(action.payouts)
        tx = Transaction(
            b"", kind, action.sender, action.recipient, nonce, action.value, 2 * gas_used, price, action.input,
            success=action.revert_data is None, gas_used=gas_used, effective_gas_price=price,
            contract_address=None if action.recipient else created_address(action.sender, nonce),
            chain_id=self.chain_id, access_list=rlp.EMPTY_LIST if kind else None,
        )  # fmt: skip
        if kind == 2:
            tx.max_fee_per_gas, tx.max_priority_fee_per_gas = 3 * _BASE_FEE, tip
        signatures.sign(tx, KEYS[action.sender])
        return tx
