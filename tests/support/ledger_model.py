"""A made-up XChain indexer on regtest, written from the protocol's description alone.

It keeps the whole state after each block, so a fork needs no undo, and the product's rollback can be held to it.
"""

import copy
import random
from collections import defaultdict
from decimal import Decimal

from tests.support.ledger_hashes import Hashing, digest
from tests.support.ledger_tables import (
    BORN,
    BURN,
    COOLDOWN,
    DELAY,
    GAS,
    STATUSES,
    TEXT,
    Ref,
    definitions,
    status,
)


def plain(amount):
    return f"{Decimal(amount).normalize():f}"


class Block(Hashing):
    """`tables` is the state after it. Rows hold a Ref in place of each lookup's id."""

    def __init__(self, parent, rng, kinds=None):
        self.rng, self.height = rng, parent.height + 1 if parent else 1
        self.tables = defaultdict(
            list, {name: list(map(dict, rows)) for name, rows in parent.tables.items()} if parent else {}
        )
        self.born = copy.copy(parent.born) if parent else {}
        self.salt = f"{rng.getrandbits(64):x}"
        self._mature()
        if not parent:
            self._issue(GAS)
        for kind in rng.choices(KINDS, k=rng.choice([0, 2, 4, 7])) if kinds is None else kinds:
            getattr(self, f"_{kind}")()
        self._derive()
        self._seal(parent)

    def where(self, table, **wanted):
        return [row for row in self.tables[table] if all(row.get(name) == value for name, value in wanted.items())]

    def _any(self, table, older=True, **wanted):
        start = min((row["action_index"] for row in self.where("actions", block_index=self.height)), default=10**9)
        rows = [row for row in self.where(table, **wanted) if not older or row["action_index"] < start]
        return self.rng.choice(rows) if rows else None

    def _add(self, table, **row):
        self.tables[table].append(row)
        for value in row.values():
            if isinstance(value, Ref) and value.table in BORN:
                self.born.setdefault(value, self.height)
        return row

    def _address(self):
        number = self.rng.randrange(4 + self.height)
        return Ref("index_addresses", BURN if number == 3 else f"addr{number}é")

    def _key(self):
        return Ref("index_pubkeys", digest([self.salt, len(self.tables["actions"])]))

    def _tick(self):
        return self._any("tokens", older=False)["tick_id"]

    def _amount(self):
        return plain(Decimal(self.rng.randrange(1, 10**6)) / 100)

    def _transaction(self):
        index = len(self.tables["transactions"]) + 1
        tx_hash = Ref("index_transactions", digest([self.salt, index]))
        self._add(
            "transactions",
            tx_index=index,
            block_index=self.height,
            tx_hash_id=tx_hash,
            fee=2**53 + index,
            data='"},{"x":[1}]',
        )
        return index

    def _act(self, name, table=None, **row):
        index, source = len(self.tables["actions"]) + 1, self._address()
        self._add(
            "actions",
            action_index=index,
            block_index=self.height,
            tx_index=self._transaction(),
            action_id=Ref("index_actions", name),
            source_id=source,
        )
        self._add("mappings_actions", action_index=index, type_id=2, id=source)
        if table:
            self._add(table, action_index=index, **row)
        return index

    def _enter(self, table, index, address, tick, amount):
        self._add(table, action_index=index, address_id=address, tick_id=tick, amount=amount)

    def _issue(self, tick=None):
        tick, owner = tick or Ref("index_tickers", f"T{self.salt[:3]}{len(self.tables['tokens'])}"), self._address()
        index = self._act("ISSUE", "issues", tick_id=tick, description="first")
        self._add(
            "tokens",
            id=len(self.tables["tokens"]) + 1,
            tick_id=tick,
            action_index=index,
            decimals=8,
            description="first",
            max_supply="1000000000",
            owner_id=owner,
        )
        self._enter("credits", index, owner, tick, "1000000")

    def _edit(self):
        token = self._any("tokens", older=False)
        token.update(description=f"edited {self.salt}", owner_id=self._any("actions", older=False)["source_id"])
        self._act("ISSUE", "issues", tick_id=token["tick_id"], description=token["description"])

    def _send(self):
        tick, amount, memo = self._tick(), self._amount(), Ref("index_memos", f"memo {self.rng.randrange(30)}")
        index = self._act("SEND", "sends", tick_id=tick, amount=amount, memo_id=memo, status_id=status("valid"))
        for table in ("debits", "credits", "debits", "credits"):
            self._enter(table, index, self._address(), tick, amount)

    def _mint(self):
        tick, amount = self._tick(), self._amount()
        self._enter("credits", self._act("MINT", "mints", tick_id=tick, amount=amount), self._address(), tick, amount)

    def _order(self):
        give, get, amount = self._tick(), self._tick(), self._amount()
        index = self._act("ORDER", "orders", give_tick_id=give, get_tick_id=get, give_ownership=self.rng.randrange(2))
        self._add("order_statuses", action_index=index, order_action_index=index, status_id=status("open"))
        for table in ("debits", "escrows"):
            self._enter(table, index, self._address(), give, amount)
        if not any({row["tick1_id"], row["tick2_id"]} == {give, get} for row in self.tables["markets"]):
            self._add("markets", id=index, tick1_id=give, tick2_id=get)

    def _cancel(self):
        if order := self._any("orders"):
            index = self._act(
                "CANCEL", "order_statuses", order_action_index=order["action_index"], status_id=status("cancelled")
            )
            self._enter("escrows", index, self._address(), order["give_tick_id"], "-0.5")

    def _holding(self, **more):
        row = {"source_id": self._address(), "signing_pubkey_id": self._key(), "status_id": status("valid")}
        return row | {"block_index": self.height} | more

    def _stake(self):
        self._act("STAKE", "stakes", **self._holding(amount=self._amount()))
        self._act(
            "STAKE",
            "contract_stakes",
            **self._holding(amount=self._amount(), target_contract_index=1, tick_id=self._tick()),
        )
        for table in ("delegations", "contract_delegations"):
            self._act("DELEGATE", table, **self._holding())

    def _unstake(self):
        table = self.rng.choice(["stakes", "contract_stakes"])
        if stake := self._any(table, deactivation_block=None):
            copied = {
                name: value for name, value in stake.items() if name not in ("action_index", "deactivation_block")
            }
            stake["deactivation_block"] = self.height + DELAY
            row = copied | {"block_index": self.height, "cooldown_end_block": self.height + COOLDOWN}
            self._act("UNSTAKE", table.replace("stakes", "unstakes"), **row)

    def _undelegate(self):
        table = self.rng.choice(["delegations", "contract_delegations"])
        if old := self._any(table, deactivation_block=None, status_id=status("valid")):
            old["deactivation_block"] = self.height + DELAY
            same = {name: old[name] for name in ("source_id", "signing_pubkey_id")}
            self._act("DELEGATE", table, **self._holding(status_id=status("cancelled"), **same))

    def _mature(self):
        for table in ("unstakes", "contract_unstakes"):
            for row in self.where(table, cooldown_end_block=self.height):
                row["status_id"] = status("completed")
                self._enter("credits", row["action_index"], row["source_id"], row.get("tick_id", GAS), row["amount"])

    def _slash(self):
        table = self.rng.choice(["stakes", "unstakes", "contract_stakes", "contract_unstakes"])
        if row := self._any(table, status_id=status("valid")):
            index, log = (
                self._act("SLASH"),
                "contract_slash_debits" if "contract" in table else "capability_slash_debits",
            )
            order = (
                {"execution_index": index, "slash_position": 0}
                if "contract" in table
                else {"slash_action_index": index}
            )
            self._add(
                log,
                block_index=self.height,
                target_table=table,
                stake_action_index=row["action_index"],
                prev_amount=row["amount"],
                **order,
            )
            row["amount"] = self._amount()

    def _rotate(self):
        if row := self._any("contract_stakes", deactivation_block=None):
            self._add(
                "contract_delegation_rotations",
                block_index=self.height,
                target_table="contract_stakes",
                stake_action_index=row["action_index"],
                prev_signing_pubkey_id=row["signing_pubkey_id"],
                delegation_action_index=self._act("DELEGATE"),
            )
            row["signing_pubkey_id"] = self._key()

    def _execute(self):
        index = self._act(
            "EXECUTE",
            "contract_executions",
            contract_index=1,
            caller_id=self._address(),
            gas_used=2**64 - 1,
            gas_limit=1,
            status_id=status("valid"),
            emitted_count=1,
            block_index=self.height,
        )
        self._add("contract_emissions", execution_index=index, emitted_action="MINT", position=0)
        for key in ("key", "Key", "key", "a\t", "a"):
            self._add(
                "contract_state",
                id=len(self.tables["contract_state"]) + 1,
                contract_index=1,
                state_key=key,
                state_value=self._amount(),
                block_index=self.height,
                action_index=index,
            )

    def _open(self):
        for table in ("attests", "xcalls"):
            self._act("REQUEST", table, version=0, request_status="pending")
        self._act("POLL", "polls", poll_status="open")
        self._act("FEED", "bet_feeds", feed_status_id=status("open"))
        self._act("BET", "bets", bet_status_id=status("open"))
        self._act(
            "ANCHOR",
            "anchor_actions",
            version=self.rng.choice([1, 6]),
            status_id=status("unverified"),
            match_batch_seq=len(self.tables["actions"]),
        )

    def _resolve(self):
        """Much of it without any action."""
        now, step = self.height, self.rng.choice
        if row := self._any("attests", resolved_block=None):
            row.update(request_status=step(["fulfilled", "expired"]), resolved_block=now)
        if row := self._any("xcalls", resolved_block=None):
            row.update(request_status="completed", resolved_block=now, result_status="ok", result_payload="1")
        if row := self._any("polls", resolved_block=None):
            row.update(poll_status="finalized", resolved_block=now, total_voters=3, callback_due_block=now + 2)
        for row in self.where("polls", callback_due_block=now):
            row["callback_execute_action_index"] = 7
        if row := self._any("bet_feeds", terminal_block=None):
            ends = row.get("closed_block") or step([True, False])
            row.update(
                {
                    "feed_status_id": status("resolved" if ends else "closed"),
                    "terminal_block" if ends else "closed_block": now,
                }
            )
        if row := self._any("bets", settled_block=None):
            row.update(bet_status_id=status("won"), settled_block=now)

    def _invalidate(self):
        if head := self._any("anchor_actions", status_id=status("unverified")):
            head["status_id"] = status("invalid_archive")
            self._act(
                "ANCHOR",
                "anchor_actions",
                version=2,
                status_id=status("valid"),
                block_index_doge=self.height,
                match_batch_seq=head["match_batch_seq"],
            )

    def _reward(self):
        late = self.height > 2 and self.rng.random() < 0.5
        self._add(
            "validator_rewards",
            source_id=self._address(),
            signing_pubkey_id=self._key(),
            reward_type="anchor",
            round_reference=self.rng.getrandbits(30),
            amount=self._amount(),
            block_index=self.height - 2 * late,
            derive_block_index=self.height if late else None,
        )

    def _reconcile(self):
        if rewards := self.tables["validator_rewards"]:
            gone = rewards.pop(self.rng.randrange(len(rewards)))
            heights = {f"reward_{name}": gone.pop(name) for name in ("block_index", "derive_block_index")}
            self._add("anchor_reward_reconcile_log", block_index=self.height, **gone, **heights)

    def _pubkey(self):
        if self.born.get(address := self._address(), self.height) == self.height and not self.where(
            "pubkeys", address_id=address
        ):
            self._add("pubkeys", address_id=address, pubkey=self.salt)

    def _derive(self):
        balances, supplies = defaultdict(Decimal), defaultdict(Decimal)
        for table, sign in (("credits", 1), ("debits", -1), ("escrows", 1)):
            for row in self.tables[table]:
                supplies[row["tick_id"]] += sign * Decimal(row["amount"])
                balances[row["address_id"], row["tick_id"]] += sign * Decimal(row["amount"]) * (table != "escrows")
        self.tables["balances"] = [
            {"address_id": a, "tick_id": t, "amount": plain(n)} for (a, t), n in balances.items() if n
        ]
        latest = {row["order_action_index"]: row["status_id"].text for row in self.tables["order_statuses"]}
        for token in self.tables["tokens"]:
            offers = [o["action_index"] for o in self.where("orders", give_tick_id=token["tick_id"], give_ownership=1)]
            token.update(
                supply=plain(supplies[token["tick_id"]]),
                escrow_action_index=min((at for at in offers if latest[at] == "open"), default=None),
            )


KINDS = (
    "issue",
    "edit",
    "send",
    "send",
    "mint",
    "order",
    "cancel",
    "stake",
    "unstake",
    "unstake",
    "undelegate",
    "slash",
    "rotate",
    "execute",
    "open",
    "resolve",
    "resolve",
    "invalidate",
    "reward",
    "reconcile",
    "pubkey",
    "transaction",
)


class Chain:
    def __init__(self, seed, blocks=0):
        self.rng, self.blocks = random.Random(seed), []
        self.mine(blocks)

    @property
    def height(self):
        return len(self.blocks)

    def mine(self, count=1, kinds=None):
        for _ in range(count):
            self.blocks = [*self.blocks, Block(self.blocks[-1] if self.blocks else None, self.rng, kinds)]
        return self

    def drop(self, count):
        self.blocks = self.blocks[: self.height - count]
        return self

    def fork(self, seed):
        other = Chain(seed)
        other.blocks = self.blocks
        return other


class Indexer:
    """Writes a chain to a database, under lookup ids of its own."""

    def __init__(self, database, offset=0):
        self.database, self._offset = database.create(definitions()), offset
        self._kept, self._state_hashes = defaultdict(dict), {}
        self.lie = lambda tables: None

    def rows(self, chain):
        tip = chain.blocks[-1]
        born = {table: [ref for ref in tip.born if ref.table == table] for table in BORN}
        places = {ref: at + 1 + self._offset for refs in born.values() for at, ref in enumerate(refs)}

        def number(value):
            if not isinstance(value, Ref):
                return value
            known = self._kept[value.table]
            return places[value] if value.table in BORN else known.setdefault(value.text, len(known) + 1 + self._offset)

        for name in STATUSES:
            number(status(name))
        tables = {
            name: [{column: number(value) for column, value in row.items()} for row in rows]
            for name, rows in tip.tables.items()
        }
        for block, row in zip(chain.blocks, tables["blocks"], strict=True):
            if block not in self._state_hashes:
                self._state_hashes[block] = block.state_hash(number)
            row["state_hash_id"] = number(Ref("index_transactions", self._state_hashes[block]))
        for row in (*tables["tokens"], *tables["contract_state"]):
            row["id"] += self._offset
        for table, text in TEXT.items():
            tables[table] = [{"id": key, text: value} for value, key in self._kept[table].items()]
            tables[table] += [
                {"id": places[ref], text: ref.text, "block_index": tip.born[ref]} for ref in born.get(table, ())
            ]
        self.lie(tables)
        return tables

    def show(self, chain):
        self.database.hold(self.rows(chain))
        return self
