"""All roles on private PostgreSQL, RabbitMQ and Redis, with everything going wrong in turn."""

import os
import signal
import threading
import time
from contextlib import ExitStack

import pytest
from django.db import Error, connection

from indexer.models import Block, Chain, Claim, Log, Trace
from tests.support import cluster, databases, services
from tests.support.api import Api
from tests.support.processes import XCHAIN, backfill_all, eventually
from xchain.core import broker, installation, presence

HELD = range(300, 340)  # history that the node holds back until all faults are over


@pytest.fixture
def servers(tmp_path, django_db_blocker):
    with ExitStack() as stack, django_db_blocker.unblock():
        made = [stack.enter_context(kind()) for kind in (services.Rabbit, services.Postgres, services.Redis)]
        for server in made:
            server.start()
        made[1].wait()
        databases.Database(made[1].url, tmp_path).use()
        stack.callback(databases.disconnect)
        yield made


def slow_history(node, released):
    def intercept(request):
        calls = request if isinstance(request, list) else [request]
        whole = [c["params"][0] for c in calls if c["method"] == "eth_getBlockByNumber" and c["params"][1]]
        if old := [number for tag in whole if (number := int(tag, 16)) < HELD.stop]:
            released.wait(None if max(old) in HELD else 0.2 * len(old))

    node.intercept = intercept


def patiently(check):
    def ask():
        try:
            return check()
        except Error:
            connection.close()

    return eventually(ask, 120)


def test_rows_end_equal_to_a_clean_runs_whatever_fails(servers, new_node, new_database, spawn, tmp_path, request):
    rabbit, postgres, redis = servers
    node, released = new_node(420), threading.Event()
    request.addfinalizer(released.set)
    slow_history(node, released)
    env = {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url, "CELERY_BROKER_URL": rabbit.url}
    env |= {"XCHAIN_POLL_SECONDS": "0.3", "XCHAIN_RETRY_SECONDS": "0.05", "XCHAIN_RECONCILE_SECONDS": "1"}
    api = Api(spawn(*XCHAIN, "serve", "--port", 0, env=env).url)
    rabbit.wait()
    workers = [spawn(*cluster.CELERY, "--concurrency=2", env=env), spawn(*XCHAIN, "worker", "--workers=2", env=env)]
    head_worker = spawn(*XCHAIN, "worker", "--workers=1", "--stage=head", "--stage=tokens", env=env)
    eventually(lambda: cluster.slots() == 5)
    listeners = [spawn(*XCHAIN, "listen", "--rpc", node.url, env=env) for _ in range(3)]
    queues = [f"{installation.name()}.{name}" for name in ("blocks", "backfill", "transactions", "traces")]

    def head_goes_on():
        node.reorg(2, 3)
        patiently(lambda: cluster.has_head_of(node))

    def claim_of(process):
        own = presence.live().filter(label__startswith=f"{process.pid}@").values("pk")
        return Claim.objects.filter(kind="history", worker__in=own, result=None).first()

    eventually(lambda: cluster.has_head_of(node))
    head_goes_on()

    lost = eventually(lambda: claim_of(workers[1]))
    os.killpg(workers[1].pid, signal.SIGKILL)
    (dead := eventually(lambda: cluster.leader(listeners))).kill()
    listeners.remove(dead)
    head_goes_on()

    os.killpg((paused := eventually(lambda: cluster.leader(listeners))).pid, signal.SIGSTOP)
    head_goes_on()
    assert cluster.leader(listeners) not in (None, paused)
    os.killpg(paused.pid, signal.SIGCONT)
    paused.says("no longer following")
    head_goes_on()

    with rabbit.connection() as link:
        for name in queues:  # RabbitMQ refuses this unless the queue is a durable quorum queue already
            link.default_channel.queue_declare(
                name, durable=True, auto_delete=False, arguments=broker.durable_queue(name).queue_arguments
            )
        assert broker.durable_queue("").queue_arguments["x-queue-type"] == "quorum"
        eventually(lambda: link.default_channel.queue_purge(queues[1]) or link.default_channel.queue_purge(queues[2]))
        for _ in range(10):
            for id, queue in Claim.objects.values_list("id", "queue"):
                broker.app.send_task(
                    broker.TASK, [str(id)], queue=broker.durable_queue(queue), declare=[], connection=link
                )
            node.mine()
            time.sleep(0.05)
    head_goes_on()

    rabbit.kill()
    redis.kill()
    head_goes_on()
    assert api.get(f"blocks/{node.chain.head}")["hash"] == node.hashes()[-1]
    rabbit.start()
    redis.start()

    postgres.kill()
    node.reorg(3, 4)
    postgres.start()
    postgres.wait()
    patiently(lambda: cluster.has_head_of(node))

    rabbit.wait()
    counted = cluster.scrape(api.url)["xchain_jobs_total", "138", "head", "worker"]
    patiently(lambda: cluster.scrape(api.url)["xchain_jobs_total", "138", "head", "worker"] > counted + 3)
    assert not Block.objects.filter(number=HELD[-1]).exists(), "the backfill was over before the faults"
    released.set()
    head_goes_on()
    patiently(lambda: cluster.has_all_of(node))

    patiently(lambda: {"reconciliation", "hashing"} <= cluster.jobs("worker"))
    assert Block.objects.filter(number=lost.first).exists()
    assert {"head", "history", "tokens", "balances", "traces"} <= cluster.jobs("worker")
    assert Chain.objects.get().reorgs.count() >= 7
    assert api.hashes() == node.hashes()
    scraped = cluster.scrape(api.url)
    for name, model in (("blocks", Block), ("logs", Log), ("traces", Trace)):  # orphans were counted too
        assert model.objects.count() <= scraped[f"xchain_{name}_total", "138"] < 1.2 * model.objects.count()
    for process in (*listeners, workers[0], head_worker):
        process.terminate()
    assert [process.finish(30).returncode for process in (*listeners, workers[0], head_worker)] == [0] * 4
    assert Chain.objects.get().leader == ""
    assert not any("Traceback" in process.output for process in listeners)
    survived = databases.contents()

    new_database("postgresql")
    backfill_all(node)
    assert survived == databases.contents()
