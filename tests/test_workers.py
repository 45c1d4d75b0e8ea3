"""Celery workers with Redis as the broker: their scopes, the rate limit, and what travels."""

import time
from dataclasses import dataclass

import msgspec
import pytest
import redis
from django.db import connection

from indexer import store
from indexer.access import Access
from indexer.evm.errors import Invalid, NotReady
from indexer.history import Index
from indexer.ingest import Outcome
from indexer.jobs import Job, orders
from indexer.node.errors import NodeError, RpcError
from indexer.stages.base import Forked
from tests.support import cluster, databases, services
from tests.support.processes import XCHAIN, backfill_all, eventually
from xchain.core import installation, presence
from xchain.core.errors import XchainError

RECORD_WORKERS = """
    CREATE TABLE taken (label text, kind text, first bigint, last bigint);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO taken SELECT label, NEW.kind, NEW.first, NEW.last FROM xchain_process WHERE name = NEW.worker;
        RETURN NEW; END $$;
    CREATE TRIGGER noting AFTER UPDATE OF worker ON indexer_claim FOR EACH ROW EXECUTE FUNCTION note();
"""


@pytest.fixture
def env(new_database):
    url, database = services.shared_redis(), new_database("postgresql")
    prefix = installation.name()
    yield database.env | {"CELERY_BROKER_URL": url}
    for key in (client := redis.from_url(url)).scan_iter(f"*{prefix}*"):
        client.delete(key)


def test_workers_keep_to_their_scopes_and_to_one_rate_limit(env, new_node, new_database, spawn):
    node, arrivals = new_node(120), []
    node.intercept = lambda request: arrivals.append(
        (time.monotonic(), len(request) if isinstance(request, list) else 1)
    )
    connection.cursor().execute(RECORD_WORKERS)
    scopes = {
        "low": ["--to=49", "--stage=history"],
        "high": ["--from=50", "--stage=history"],
        "other chain": ["--chain=1"],
    }
    workers = {spawn(*XCHAIN, "worker", "--workers=1", *flags, env=env).pid: name for name, flags in scopes.items()}
    workers[spawn(*cluster.CELERY, "-c1", "-Q", "traces,hashing", "-n", "0@here", env=env) and 0] = "traces"
    eventually(lambda: cluster.slots() == 4)

    done = spawn(*XCHAIN, "backfill", "--rpc", node.url, "--rate-limit=200", env=env).finish()

    assert done.returncode == 0, done.output
    with connection.cursor() as cursor:
        cursor.execute("SELECT label, kind, min(first), max(last) FROM taken GROUP BY 1, 2")
        taken = {(workers[int(label.partition("@")[0])], *rest) for label, *rest in cursor.fetchall()}
    assert taken == {("low", "history", 0, 49), ("high", "history", 50, 120), ("traces", "traces", 0, 120)}
    assert "tokens" in cluster.jobs("local")  # no worker takes it
    # Requests may arrive late and bunched, but never before their turn.
    began = arrivals[0][0]
    assert all(sum(n for _, n in arrivals[:at]) <= 200 * (now - began) + 10 for at, (now, _) in enumerate(arrivals))
    spawn(*XCHAIN, "serve", "--port=0", env=env)
    eventually(lambda: "hashing" in cluster.jobs("worker"))
    spread = databases.contents()
    new_database("postgresql")
    node.behave()
    backfill_all(node)
    assert spread == databases.contents()


def test_a_dead_workers_blocks_are_taken_up_by_another(env, new_node, spawn):
    node, first = new_node(60), []
    doomed = spawn(*XCHAIN, "worker", "--workers=1", env=env)
    eventually(cluster.slots)

    def hang_once(request):
        if isinstance(request, list) and request[0]["method"] == "eth_getBlockByNumber" and not first:
            first.append(request)
            doomed.kill()

    node.intercept = hang_once
    done = spawn(*XCHAIN, "backfill", "--rpc", node.url, "--core-only", env=env).finish()
    assert (done.returncode, "fell silent over a history job" in done.output) == (0, True)
    eventually(lambda: not presence.live().exists())
    assert f"CRITICAL     the worker {doomed.pid}@" in spawn(*XCHAIN, "status", env=env).finish().output


def test_a_worker_says_what_it_lacks(sqlite, env, spawn):
    for command, own, words in (
        ((*XCHAIN, "worker"), sqlite.env, "a worker needs CELERY_BROKER_URL and PostgreSQL"),
        ((*cluster.CELERY, "-Q", "block"), env, "there is no queue 'block'; the queues are blocks, backfill"),
    ):
        process = spawn(*command, env=own).finish()
        assert (process.returncode, words in process.output, "Traceback" in process.output) == (1, True, False)


def test_results_and_failures_keep_their_meaning():
    job = Index(range(3, 9))
    sent = Outcome([range(3, 5)], {5: Invalid("bad root"), 6: NotReady("later")}, True, 0.5)
    got = orders.read_result(job, orders.write_result(sent))
    assert (got.written, got.forked, got.seconds) == ([range(3, 5)], True, 0.5)
    assert {n: (type(e), str(e)) for n, e in got.failed.items()} == {5: (Invalid, "bad root"), 6: (NotReady, "later")}
    for raised, kind, text in (
        (store.Deposed("gone"), store.Deposed, "gone"),
        (store.Overtaken(), store.Overtaken, ""),
        (Forked("other"), Forked, "other"),
        (RpcError(3, "no", "the node"), NodeError, "the node answered with error 3: no"),
        (KeyError("x"), XchainError, "a worker failed: KeyError: 'x'"),
    ):
        with pytest.raises(Exception) as caught:
            orders.read_result(job, orders.write_result(raised))
        assert (caught.type, str(caught.value)) == (kind, text)


@dataclass
class NoJob:
    pass


@pytest.mark.parametrize("base", [Job, Access])
def test_a_claim_can_name_no_other_code(base):
    with pytest.raises(TypeError, match="may not be named"):
        orders.unpack(msgspec.msgpack.encode([f"{__name__}.NoJob", {}]), base)
