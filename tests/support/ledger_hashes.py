"""The hashes of the made-up XChain indexer's blocks, written from the protocol's description alone."""

import hashlib
import json

from tests.support.ledger_tables import (
    BURN,
    DELAY,
    OUTCOME,
    TEXT,
    Ref,
    status,
)


def digest(value):
    return hashlib.sha256(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()).hexdigest()


def pick(rows, *keys, **renamed):
    """Objects for a preimage, with each id as its text."""
    names = {key: renamed.get(key, key) for key in keys}
    return [{key: getattr(row.get(name), "text", row.get(name)) for key, name in names.items()} for row in rows]


def entries(rows):
    found = pick(rows, "action_index", "address", "tick", "amount", address="address_id", tick="tick_id")
    return sorted(found, key=lambda row: tuple(row.values()))


class Hashing:
    """The part of a block that hashes it."""

    def own(self, table):
        actions = {row["action_index"] for row in self.where("actions", block_index=self.height)}
        return [row for row in self.tables[table] if row.get("execution_index", row.get("action_index")) in actions]

    def _seal(self, parent):
        latest = {row["state_key"]: row for row in self.where("contract_state", block_index=self.height)}
        ledger = {table: entries(self.own(table)) for table in ("credits", "debits", "escrows")}
        bodies = {
            "ledger": {
                t: [row | {"address": row["address"].replace(BURN, "BURN")} for row in rows]
                for t, rows in ledger.items()
            },
            "actions": dict(
                enumerate(pick(self.own("actions"), "action_index", "tx_index", "action", action="action_id"))
            ),
            "contract": {
                "contracts": [],
                "state": pick(
                    (latest[key] for key in ("Key", "a\t", "a", "key") if latest),
                    "contract_index",
                    "state_key",
                    "state_value",
                ),
                "executions": [
                    row | {"gas_used": 18446744073709552000}
                    for row in pick(
                        self.own("contract_executions"),
                        "action_index",
                        "contract_index",
                        "caller_address",
                        "gas_used",
                        "status",
                        "emitted_count",
                        caller_address="caller_id",
                        status="status_id",
                    )
                ],
                "emissions": pick(
                    self.own("contract_emissions"), "execution_index", "emitted_action", "action_index", "position"
                ),
                "deposits": [],
                "withdrawals": [],
            },
        }
        self.hashes = {
            kind: digest(
                body
                | {"block_index": self.height}
                | ({"previous_hash": parent.hashes[kind]} if parent else {})
                | {"hash_version": 1}
            )
            for kind, body in bodies.items()
        }
        ids = {f"{kind}_hash_id": Ref("index_transactions", value) for kind, value in self.hashes.items()}
        self.time = self.height * 600 + self.rng.randrange(600)
        self._add("blocks", block_index=self.height, block_time=self.time, **ids)

    def state_hash(self, number):
        now, where = self.height, self.where

        def slashed(table):
            log = "contract_slash_debits" if "contract" in table else "capability_slash_debits"
            named = {row["stake_action_index"] for row in where(log, block_index=now, target_table=table)}
            return pick((row for row in self.tables[table] if row["action_index"] in named), "action_index", "amount")

        def born(table):
            return [
                {"id": number(ref), TEXT[table]: ref.text}
                for ref, at in self.born.items()
                if (ref.table, at) == (table, now)
            ]

        cooling = {table: where(table, cooldown_end_block=now) for table in ("unstakes", "contract_unstakes")}
        matured = {row["action_index"] for rows in cooling.values() for row in rows}
        chunks = {row["match_batch_seq"] for row in where("anchor_actions", block_index_doge=now)}
        heads = [
            row
            for row in where("anchor_actions", status_id=status("invalid_archive"))
            if row["match_batch_seq"] in chunks
        ]
        moved = {row["tick_id"] for table in ("credits", "debits", "escrows") for row in self.own(table)}
        tokens = sorted(
            (row for row in self.tables["tokens"] if row["tick_id"] in moved), key=lambda row: row["tick_id"]
        )
        feeds = [row for row in self.tables["bet_feeds"] if now in (row.get("closed_block"), row.get("terminal_block"))]
        return digest(
            {
                "deactivations": {
                    table: pick(where(table, deactivation_block=now + DELAY), "action_index", "deactivation_block")
                    for table in ("stakes", "delegations", "contract_stakes", "contract_delegations")
                },
                "slashes": {
                    table: slashed(table) for table in ("stakes", "unstakes", "contract_stakes", "contract_unstakes")
                },
                "request_status": {
                    table: pick(where(table, resolved_block=now), "action_index", "request_status", "resolved_block")
                    for table in ("attests", "xcalls")
                },
                "cooldown": {
                    table: pick(rows, "action_index", "status", status="status_id") for table, rows in cooling.items()
                },
                "credits": entries(row for row in self.tables["credits"] if row["action_index"] in matured),
                "anchor_invalid": pick(heads, "action_index", "status", status="status_id"),
                "index_addresses_new": born("index_addresses"),
                "index_tickers_new": born("index_tickers"),
                "poll_finalize": pick(where("polls", resolved_block=now), "action_index", "poll_status", *OUTCOME),
                "token_supply": pick(tokens, "tick", "supply", tick="tick_id"),
                "bet_feed_status": pick(
                    feeds, "action_index", "feed_status", "closed_block", "terminal_block", feed_status="feed_status_id"
                ),
                "bet_status": pick(
                    where("bets", settled_block=now),
                    "action_index",
                    "bet_status",
                    "settled_block",
                    bet_status="bet_status_id",
                ),
                "block_index": now,
                "state_hash_version": 1,
            }
        )
