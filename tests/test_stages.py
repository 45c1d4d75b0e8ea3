"""The contract that every stage keeps."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.apps import apps
from django.db import transaction
from django.db.models import F

from indexer import chains, registry, reorgs, stages, store
from indexer.abi.files import Abi
from indexer.demo.chain import DemoChain
from indexer.demo.world import COIN, SPLITTER
from indexer.models import CORE_TABLES, BlockRow, Chain, Lookup, SearchIndex
from indexer.stages import lookups
from indexer.stages.runner import Runner
from indexer.stages.search import Search
from tests.support import forge, opensearch
from tests.support.api import Api
from tests.support.processes import XCHAIN, backfill, backfill_all, command, eventually
from xchain.core.database import exclusive, writing

EVERY_STAGE = pytest.mark.parametrize("stage", stages.ALL, ids=lambda stage: stage.name)
ABI = [{"name": "transfer", "inputs": [{"name": "to", "type": "address"}, {"name": "value", "type": "uint256"}]}]


@pytest.fixture
def access(database, node, stage, settings, monkeypatch):
    """Blocks 0 to 40, with something for every stage to do. The lookups' services know nothing."""
    settings.SOURCIFY_URL = settings.FOURBYTE_URL = "http://127.0.0.1"
    settings.SEARCH_URL = opensearch.url() if stage.name == Search.name else ""
    monkeypatch.setattr(lookups, "_get", lambda base, path: {"results": []})
    forge.with_proxy(node, SPLITTER, COIN)
    backfill(node, "--workers", 1)
    (access,) = chains.connect([node.url], chains.Choices(), following=False)
    registry.add(access.chain, COIN, Abi(ABI, ""), "public", verified=False)
    return access


def run(access, chosen, last=40):
    runner = Runner(access, chosen, count=1)
    runner.catch_up(range(last + 1), lambda done, total: None)
    assert runner.errors == {}


def needs(stage):
    return [stages.BY_NAME[stage.needs]] if stage.needs else []


def everything():
    """All rows of all tables, less the surrogate keys, what only counts changes, and answers from outside."""
    rows = {}
    for model in apps.get_app_config("indexer").get_models():
        ignored = ("generation", "abi_revision", "head", "head_seen_at", "head_time")
        columns = [f.attname for f in model._meta.concrete_fields if not f.auto_created and f.name not in ignored]
        rows[model.__name__] = sorted(model.objects.values_list(*columns), key=repr)
    # The index's name is random. What it holds counts instead.
    held = [document for index in SearchIndex.objects.all() for document in opensearch.documents(index.name).items()]
    return rows | {Lookup.__name__: None, SearchIndex.__name__: dict(held)}


def unwind(access, stage, first):
    chain = Chain.objects.get()
    with writing():
        stage.unwind(chain, first)
        store.unmark(chain, stage.name, range(first, 2**32))
        Chain.objects.update(generation=F("generation") + 1)
    if stage.name == Search.name:
        store.refresh(chain)
        stage.do_chore(chain)  # it deletes behind the unwinding


@EVERY_STAGE
def test_execute_then_unwind_leaves_no_trace(access, stage):
    run(access, needs(stage))
    before = everything()
    run(access, [stage])
    done = everything()
    assert access.chain.indexed(stage.name) == [range(41)]
    assert {name for name in done if done[name] != before[name]} > {"IndexedRange"} or Lookup.objects.exists()

    unwind(access, stage, 0)
    assert everything() == before


@EVERY_STAGE
@pytest.mark.parametrize("keep", [1, 23])
def test_a_rollback_leaves_what_the_shorter_chain_gives(access, node, new_database, stage, keep):
    chosen = [*needs(stage), stage]
    run(access, chosen)
    node.chain = DemoChain(1)
    node.mine(keep)
    reorgs.rollback(access.chain, keep)
    run(access, chosen)  # what was read at a removed block is read again
    rolled_back = everything()

    new_database()
    backfill(node, "--workers", 1)
    (fresh,) = chains.connect([node.url], chains.Choices(), following=False)
    registry.add(fresh.chain, COIN, Abi(ABI, ""), "public", verified=False)
    run(fresh, chosen)
    assert rolled_back | {"ContractAbi": None} == everything() | {"ContractAbi": None}


@EVERY_STAGE
def test_a_repeat_changes_nothing_and_neither_does_the_size_of_jobs(access, stage, monkeypatch):
    run(access, [*needs(stage), stage])
    done = everything()
    run(access, [stage])
    store.refresh(access.chain)
    for span in (range(41), range(10, 20)):
        with pytest.raises(store.Overtaken):
            stage.execute(access.chain, access.source(), span)
    assert everything() == done

    unwind(access, stage, 0)
    monkeypatch.setattr(stage, "job_rows", {CORE_TABLES[1]: 7})
    run(access, [stage])
    assert everything() == done


@EVERY_STAGE
def test_work_read_before_a_reorg_is_not_committed_after_it(access, node, stage):
    run(access, needs(stage))
    store.refresh(access.chain)
    node.reorg(5, 5)
    backfill(node, "--workers", 1)
    before = everything()
    with pytest.raises(store.Overtaken):
        stage.execute(access.chain, access.source(), range(41))
    assert everything() == before


def test_a_write_inside_the_admin_s_transaction_does_not_wait_for_those_that_wait_for_it(sqlite):
    held, done = threading.Event(), threading.Event()

    def waiting_writer():
        with exclusive("turn"):
            held.set()
            return done.wait(10)

    with transaction.atomic(), ThreadPoolExecutor() as threads:
        other = threads.submit(waiting_writer)
        held.wait()
        with writing():
            done.set()
    assert other.result()


def test_no_table_of_block_rows_is_left_out_of_a_rollback():
    unwound = {*CORE_TABLES, *(model for stage in stages.ALL for model in stage.block_tables)}
    assert {model for model in apps.get_models() if issubclass(model, BlockRow)} == unwound


def test_stages_are_turned_on_later_without_fetching_blocks_again(database, node, api):
    backfill(node)
    assert api.get("internal-transactions") == {
        "results": [], "next": None, "coverage": {"status": "pending", "first": None, "last": None, "unavailable": []}
    }  # fmt: skip
    node.requests.clear()
    backfill_all(node, "--skip-stage", "tokens")
    pending = {name: state["pending"] for name, state in api.chain()["stages"].items() if state["on"]}
    assert pending == {"topics": 0, "tokens": 41, "balances": 41, "statistics": 0, "traces": 0}
    backfill_all(node)
    assert "balances   blocks 0-40; 0 to do" in command("status")
    assert not node.calls("eth_getBlockReceipts")


def test_run_takes_every_stage_over_a_long_history(database, new_node, spawn):
    api = Api(spawn(*XCHAIN, "run", "--rpc", new_node(700).url, "--port", 0, env=database.env).url)
    eventually(lambda: {str(s["ranges"]) for s in api.chain()["stages"].values() if s["on"]} == {"[[0, 700]]"})


def test_a_stage_that_hangs_does_not_hold_up_the_head(database, node, spawn):
    over = threading.Event()
    node.intercept = lambda request: ("eth_call" in str(request) or "trace" in str(request)) and not over.wait(60)
    api = Api(spawn(*XCHAIN, "run", "--rpc", node.url, "--port", 0, env=database.env).url)
    eventually(lambda: node.calls("eth_call") or node.calls("trace_block"))
    node.reorg(2, 5)
    eventually(lambda: api.hashes() == node.hashes())
    over.set()
    eventually(lambda: not any(state["on"] and state["pending"] for state in api.chain()["stages"].values()))
