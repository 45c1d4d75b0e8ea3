"""Reorgs of every shape, and writers that race."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from indexer import chains, reorgs, store
from indexer.demo.chain import DemoChain
from indexer.follower import Follower
from indexer.ingest import ingest
from indexer.models import Chain, Reorg
from indexer.node.errors import NodeError
from tests.support.databases import contents
from tests.support.processes import backfill, command


def access_to(node):
    return chains.connect([node.url], chains.Choices(), following=True)[0]


def follow(node, polls=2):
    follower = Follower(access_to(node), threading.Event())
    for _ in range(polls):
        follower.poll()
    return follower


def clean_index(node, new_database):
    new_database()
    backfill(node)
    return contents()


@pytest.mark.parametrize(
    ("depth", "length"), [(1, 1), (1, 2), (5, 5), (5, 2), (7, 30), (39, 3)], ids=lambda number: f"{number}"
)
@pytest.mark.parametrize("while_stopped", [False, True])
def test_a_reorg_leaves_the_rows_of_the_final_chain(database, new_database, node, depth, length, while_stopped):
    backfill(node)
    follower, old = follow(node), node.hashes()
    node.reorg(depth, length)
    if while_stopped:
        backfill(node)
    else:
        follower.poll()
        follower.poll()

    reorg = Reorg.objects.get()
    first = 41 - depth
    assert (reorg.first, reorg.depth) == (first, depth)
    assert (f"0x{reorg.old_hash.hex()}", f"0x{reorg.new_hash.hex()}") == (old[first], node.hashes()[first])
    assert contents() == clean_index(node, new_database)


def test_a_gap_does_not_hide_an_orphan(database, node, api):
    backfill(node)
    follower = follow(node)
    node.reorg(3, 100)
    follower.poll()
    assert api.hashes() == [*node.hashes()[:38], node.hashes()[-1]]


def test_an_orphan_just_above_a_shorter_chain_s_head(database, node, api):
    backfill(node, "--from", 40)
    node.reorg(3, 2)
    backfill(node)
    assert api.hashes() == node.hashes()


def test_a_reorg_across_several_ranges(database, node, api):
    for first, last in ((0, 10), (15, 25), (30, 40)):
        backfill(node, "--from", first, "--to", last)
    node.reorg(20, 20)
    backfill(node, "--from", 39)
    assert api.chain()["ranges"] == [[0, 10], [15, 20], [39, 40]]
    assert set(api.hashes()) <= set(node.hashes())


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("depth", "length"), [(70, 75), (70, 20), (2, 1)])
def test_a_reorg_during_a_backfill(database, new_database, new_node, workers, depth, length):
    node, pending = new_node(80), [(depth, length)]
    node.intercept = lambda request: (
        len(node.calls("eth_getBlockReceipts")) > 20 and pending and node.reorg(*pending.pop())
    )
    backfill(node, "--workers", workers)
    assert not pending
    indexed, top = contents(), min(80, node.chain.head)
    new_database()
    backfill(node, "--to", top)
    assert indexed == contents()


@pytest.mark.parametrize("head", [0, 30])
def test_a_node_that_is_behind_is_not_a_reorg(database, node, head):
    backfill(node)
    before, node.chain = contents(), DemoChain(seed=1)
    node.mine(head)
    follow(node)
    backfill(node)
    assert contents() == before


def test_genesis_as_latest_is_not_a_reorg(sqlite, node, api):
    backfill(node, "--to", 38)
    genesis = node.chain.entry(0)["block"]
    node.edit = lambda method, params, result: genesis if params[:1] == ["latest"] else result
    follow(node)
    assert api.hashes() == node.hashes()


def test_a_garbled_header_removes_nothing(sqlite, node):
    backfill(node)
    before = contents()
    node.edit = lambda method, params, result: result | {"hash": "0x" + "ab" * 32} if params[:1] == ["0x28"] else result
    with pytest.raises(NodeError, match=r"chain 138 block 40 .* does not hash"):
        follow(node)
    assert contents() == before


def test_a_reorg_past_the_limit_halts_until_a_rollback(database, new_node, api):
    node, other = new_node(), new_node(chain_id=7)
    backfill(node, "--reorg-limit", 4)
    node.reorg(4, 4)
    backfill(node)
    before, kept = contents(), copy.deepcopy(node.chain)
    node.reorg(5, 9)
    with pytest.raises(CommandError, match=r"halted: .*blocks 36-40.* rollback --chain 138 --to 35"):
        backfill(node)
    assert contents() == before
    assert api.fetch("/health")[0] == 503

    node.chain, replaced = kept, node.chain  # the halt outlasts its cause
    with pytest.raises(store.Halted):
        follow(node)
    backfill(other)

    node.chain = replaced
    assert "removed blocks 36-40 and cleared the halt" in command("rollback", "--chain", 138, "--to", 35, "--yes")
    backfill(node)
    assert api.hashes() == node.hashes()
    assert api.get("/health")["chains"][1]["ranges"] == [[0, 40]]


def test_the_default_limit_is_128(sqlite, new_node):
    node = new_node(140)
    backfill(node)
    node.reorg(128, 128)
    backfill(node)
    node.reorg(129, 129)
    with pytest.raises(CommandError, match="depth 129 with a limit of 128"):
        backfill(node)


def test_blocks_fetched_before_a_rollback_are_not_committed_after_it(database, node, monkeypatch):
    access, append = access_to(node), store.append

    def roll_back_first(chain, *arguments, **options):
        reorgs.rollback(Chain.objects.get(), 5)
        append(chain, *arguments, **options)

    monkeypatch.setattr(store, "append", roll_back_first)
    outcome = ingest(access.chain, access.source(), range(10, 20), history=True)
    assert (outcome.written, outcome.failed, contents()["Block"]) == ([], {}, [])


@pytest.mark.parametrize(("upper", "forked"), [(range(21, 31), True), (range(15, 31), False), (range(11, 21), False)])
def test_of_two_writers_that_cannot_both_be_right_one_commits(new_database, new_node, monkeypatch, upper, forked):
    """Neighbours from different forks, or overlapping ranges, both loaded before either may commit."""
    new_database("postgresql")
    ours, theirs = new_node(), new_node()
    if forked:
        theirs.reorg(25, 25)
    accesses, lock = [access_to(ours), access_to(theirs)], store.lock
    together = threading.Barrier(2, timeout=20)
    if forked:
        monkeypatch.setattr(store, "lock", lambda chain: (together.wait(), lock(chain)))

    def write(access, span):
        try:
            together.wait()
            return ingest(access.chain, access.source(), span, history=True)
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(write, accesses, [range(11, 21), upper]))
    assert sorted(bool(outcome.written) for outcome in outcomes) == [False, True]
    assert any(outcome.forked for outcome in outcomes) == forked
    command("verify")


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(st.tuples(st.integers(0, 24), st.integers(0, 24), st.integers(-1, 24)), min_size=1, max_size=4))
def test_rollback_removes_exactly_what_lies_above(database, node, steps):
    backfill(node, "--to", 24)
    whole, present = contents(), set(range(25))
    for one, other, keep in steps:
        backfill(node, "--from", min(one, other), "--to", max(one, other))
        command("rollback", "--chain", 138, "--to", keep, "--yes")
        present = {n for n in present | set(range(min(one, other), max(one, other) + 1)) if n <= keep}
        left = contents()
        assert {number for span in left.pop("ranges")[0] for number in span} == present
        assert left == {name: [row for row in whole[name] if row[0] >> 23 in present] for name in left}


def test_a_new_block_and_the_head_take_one_write(sqlite, node):
    follower = follow(node)
    node.chain.mine(1)
    with CaptureQueriesContext(connection) as queries:
        follower.poll()
    assert [query["sql"] for query in queries].count("COMMIT") == 1
    assert (Chain.objects.get().head, Chain.objects.get().indexed()) == (41, [range(40, 42)])
