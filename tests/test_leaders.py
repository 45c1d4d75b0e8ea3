"""One leader for each chain."""

import copy
import os
import signal

import psycopg
import pytest

from indexer import chains, leadership, reorgs, store
from indexer.access import Access
from indexer.ingest import ingest
from indexer.models import Block, Chain
from tests.support import cluster
from tests.support.processes import XCHAIN, backfill, command, eventually


def test_a_deposed_leader_cannot_commit_what_it_has_fetched(database, node):
    backfill(node, "--to", 10)
    old = Chain.objects.get()
    old.mandate = old.term
    source = Access(old, [node.url]).source()
    node.on("eth_getBlockByNumber", 12, lambda block: leadership.restart(old) or block)

    with store.fenced(old):
        with pytest.raises(store.Deposed):
            ingest(old, source, range(11, 15), history=False)
        for write in (lambda: reorgs.rollback(old, 5), lambda: chains.note_head(copy.copy(old), source.header(3))):
            with pytest.raises(store.Deposed):
                write()

    assert (Block.objects.count(), Chain.objects.get().head) == (11, 40)


def test_a_standby_takes_over_from_a_leader_that_hangs_with_a_lock(new_database, node, spawn):
    database = new_database("postgresql")
    first = spawn(*XCHAIN, "listen", "--rpc", node.url, "--core-only", env=database.env)
    second = spawn(*XCHAIN, "listen", env=database.env)
    eventually(lambda: cluster.has_head_of(node) and Block.objects.count() == 41)
    old = eventually(lambda: cluster.leader([first, second]))
    new = second if old is first else first
    new.says("standing by")

    with psycopg.connect(database.url) as holder, psycopg.connect(database.url, autocommit=True) as watcher:
        holder.execute(
            "LOCK indexer_indexedrange IN EXCLUSIVE MODE"
        )  # the next block's rows and the chain's are locked by then
        node.mine()
        eventually(
            lambda: watcher.execute(
                "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            ).fetchone()
        )
        os.killpg(old.pid, signal.SIGSTOP)
    node.reorg(1, 2)

    eventually(lambda: cluster.has_head_of(node))
    assert cluster.leader([first, second]) is new
    assert "hangs with a lock" in new.output
    os.killpg(old.pid, signal.SIGCONT)
    old.says("no longer following")
    for send in (signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT):  # any of its threads may then get the signal
        os.killpg(old.pid, send)
    assert old.finish(20).returncode == 0
    assert [
        "0x" + digest.hex() for digest in Block.objects.order_by("pk").values_list("hash", flat=True)
    ] == node.hashes()


def test_a_listener_follows_new_chains_and_leaves_paused_ones(sqlite, node, spawn):
    listener = spawn(*XCHAIN, "listen", env=sqlite.env)
    listener.says("no chain to follow yet")
    (access,) = chains.connect([node.url], chains.Choices(), following=True)
    eventually(lambda: cluster.has_all_of(node))

    leadership.set_paused(access.chain, True)
    node.mine()
    listener.says("no longer following")
    assert not cluster.has_head_of(node)
    assert "leader     paused" in command("status")

    leadership.set_paused(access.chain, False)
    eventually(lambda: cluster.has_all_of(node))
    listener.terminate()
    assert (listener.finish().returncode, Chain.objects.get().leader) == (0, "")
