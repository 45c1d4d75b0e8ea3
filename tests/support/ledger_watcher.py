"""Watches that a replica only ever holds a state that its chain had."""

import threading
import time

from tests.support.ledger_model import TEXT
from tests.support.mariadb import LOG, bag, differences

UNCOVERED = {"markets", "pubkeys", "sync_state", "sync_halt", "state_tree_roots", *LOG}
POINTS_TO = {
    "tick": "index_tickers",
    "status": "index_statuses",
    "pubkey": "index_pubkeys",
    "hash": "index_transactions",
    "memo": "index_memos",
    "action": "index_actions",
}


def meaning(tables, model):
    """The columns that the model has, with each id as its text."""
    texts = {table: {row["id"]: row[text] for row in tables.get(table, ())} for table, text in TEXT.items()}

    def read(table, row, name):
        if (name.endswith("_id") and name != "type_id") or (table, name) == ("mappings_actions", "id"):
            return texts[POINTS_TO.get(name.rpartition("_")[0].rpartition("_")[2], "index_addresses")].get(row[name])
        return row[name]

    return {
        table: bag(
            {name: value for name in model.get(table, ()) if (value := read(table, row, name)) is not None}
            for row in rows
        )
        for table, rows in tables.items()
        if rows and table not in UNCOVERED and table not in TEXT
    }


class Watcher(threading.Thread):
    """Holds every state of the replica that it sees to an honest state."""

    def __init__(self, database):
        super().__init__(daemon=True)
        self.database, self.honest, self.faults, self.latest, self.done = database, {}, [], None, False

    def allow(self, chain):
        self.honest |= {block.time: block for block in chain.blocks}

    def run(self):
        while not (self.done or self.faults):
            time.sleep(0.05)
            if blocks := (tables := self.database.tables()).get("blocks"):
                tip = max(blocks, key=lambda row: row["block_index"])
                block = self.honest.get(tip["block_time"])
                self.latest = tip["block_time"]
                if not block:
                    self.faults.append(f"a dishonest block {tip['block_index']}")
                elif found := self._differences(tables, block):
                    self.faults.append((block.height, found))

    def _differences(self, tables, block):
        # An edit that a reorg undoes within one catch-up stays until the next repair. The lies are elsewhere.
        skipped = {"tokens": {"id", "description", "owner_id"}, "contract_state": {"id"}}
        model = {
            table: {name for row in rows for name in row} - skipped.get(table, set())
            for table, rows in block.tables.items()
        }
        for table in model.keys() & {"stakes", "delegations", "contract_stakes", "contract_delegations"}:
            model[table].add("deactivation_block")
        expected = {
            table: bag(
                {
                    name: getattr(value, "text", value)
                    for name, value in row.items()
                    if value is not None and name in model[table]
                }
                for row in rows
            )
            for table, rows in block.tables.items()
            if rows and table not in UNCOVERED
        }
        return differences(meaning(tables, model), expected)
