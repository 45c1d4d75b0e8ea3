"""Remembers a token as it was before a later ISSUE edited it, since XChain keeps nothing to undo that from."""

import json

from django.conf import settings

from sync.mariadb.session import numbers, quote
from sync.mariadb.store import Store
from sync.records import Part

_DERIVED = ("id", "supply", "escrow_action_index")
_NOTES = "s.state_key > 'token:{height:020d}' AND s.state_key < 'token;'"


def remember(store: Store, ids: list[int], floor: int, last: int) -> None:
    """Before blocks up to `last`, whose actions are those above `floor`, change these tokens."""
    if not (store.catalog.has("sync_state") and store.catalog.has("issues", "tick_id")):
        return
    edited = f"SELECT tick_id FROM issues WHERE action_index > {floor:d}"
    query = f"SELECT * FROM tokens WHERE id IN ({numbers(ids)}) AND action_index <= {floor:d} AND tick_id IN ({edited})"
    rows = store.part("", "tokens", store.session.results([query])[0]).objects()
    notes = {f"token:{last:020d}:{row['id']}": json.dumps([floor, row]) for row in rows}
    if notes:
        held = store.session.rows(f"SELECT state_key FROM sync_state s WHERE {_NOTES.format(height=last)}")
        fresh = [note for note in notes.items() if note[:1] not in held]
        store.insert(Part("", "sync_state", ("state_key", "state_value"), list(fresh)))
        oldest = max(last - settings.SYNC.rollback_depth, 0)
        store.session.rows(f"DELETE FROM sync_state WHERE state_key > 'token:' AND state_key < 'token:{oldest:020d}'")


def restore(store: Store, first: int) -> None:
    """After the actions from block `first` on have gone. What cannot be told is left to the next repair."""
    query = f"SELECT s.state_key, s.state_value FROM sync_state s WHERE {_NOTES} ORDER BY 1 DESC"
    for key, note in store.run([query], height=first)[0]:
        floor, row = json.loads(note)
        survivor = "SELECT 1 FROM issues i WHERE i.action_index > {floor:d} AND i.tick_id = {tick:d} LIMIT 1"
        if not store.run([survivor], floor=floor, tick=row["tick_id"])[0]:
            columns = store.catalog.tables["tokens"]
            kept = [name for name in row if name in columns and name not in _DERIVED and not columns[name].generated]
            values = ", ".join(f"{quote(name)} = {store.session.text(row[name])}" for name in kept)
            store.session.rows(f"UPDATE tokens SET {values} WHERE id = {row['id']:d}")
        store.session.rows(f"DELETE FROM sync_state WHERE state_key = {store.session.text(key)}")
