"""What a default set-up must neither leak, nor do for ever."""

import http.client
import json
import os
import platform
import re
import shutil
import signal
import socket
import stat
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
import redis
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import connection
from django.test import Client

from tests.support import cluster, services
from tests.support.ledger_model import Chain, Indexer
from tests.support.network import fetch
from tests.support.processes import ROOT, XCHAIN, backfill, command, eventually
from tests.support.replicas import Server
from xchain.console import logins
from xchain.core import installation


def test_the_first_login_link_stays_out_of_logs(sqlite, spawn):
    (sqlite.home / "first-login").write_text("left by an earlier start")
    server = spawn(*XCHAIN, "serve", "--port=0", env=sqlite.env)
    file = Path(server.says(r"first login is in (.+)\n")[1])
    assert (file.parent, stat.S_IMODE(file.stat().st_mode)) == (sqlite.home, 0o600)
    assert fetch(file.read_text().strip()).status == 200
    assert "/welcome/" not in server.output


def test_a_terminal_is_shown_the_link(monkeypatch):
    with os.fdopen((ends := os.openpty())[0]), os.fdopen(ends[1], "w") as terminal, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", terminal)
        assert logins.invitation("http://here/link/").endswith("first login at http://here/link/")


@pytest.mark.parametrize("tls", [True, False])
def test_a_login_made_over_tls_is_never_sent_without(sqlite, tls):
    User.objects.create_user("ada", password="correct horse 9")
    form = {"username": "ada", "password": "correct horse 9"}
    cookies = Client(headers={"host": "localhost"}).post("/login", form, secure=tls).cookies
    assert {name: bool(cookie["secure"]) for name, cookie in cookies.items()} == {"sessionid": tls, "csrftoken": tls}


def test_status_shows_the_rest_while_the_hub_is_away(sqlite, node, spawn):
    backfill(node, "--to", 3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = sqlite.env | {"HUB_API_HOST": "127.0.0.1", "HUB_PORT": str(deaf.getsockname()[1])}
        done = spawn(*XCHAIN, "status", "--json", env=env).finish()
    shown = json.loads(re.search(r"(?ms)^\{.*^\}", done.output)[0])
    assert (done.returncode, shown["chains"][0]["ranges"], shown["streams"]) == (1, [[0, 3]], [])
    assert "did not answer" in shown["hub_error"]


def test_a_replica_reaches_a_stuck_source_that_gave_it_its_rows(network):
    chain = Chain(3, 5)
    stuck, moving = indexers = [Indexer(network.database(), offset).show(chain) for offset in (0, 100)]
    servers = [network.server(indexer.database, wait=False) for indexer in indexers]
    network.replicate(replica := network.database(), *(server.ready() for server in servers))
    stuck.show(chain.mine(2))
    moving.show(chain.mine(3))
    servers[0].reaches(7), servers[1].reaches(10)

    client = network.client(replica, *servers, CLIENT_SOURCE_STALE_MS="300", HASH_CONFIRM_TIMEOUT="300")

    client.reaches(7)
    assert (client.status()["rows_from"], replica.halt()) == (servers[1].url, None)


def test_a_job_that_kills_every_worker_ends_a_backfill(new_database, node, spawn):
    env = new_database("postgresql").env | {"CELERY_BROKER_URL": (url := services.shared_redis())}
    connection.cursor().execute("""
        CREATE FUNCTION doom() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.worker := 'dead'; NEW.touched_at := now() - interval '1 minute'; RETURN NEW; END $$;
        CREATE TRIGGER dooming BEFORE INSERT ON indexer_claim FOR EACH ROW WHEN (NEW.first = 0) EXECUTE FUNCTION doom();
    """)
    spawn(*XCHAIN, "worker", "--workers=1", env=env)
    try:
        eventually(cluster.slots)
        done = spawn(*XCHAIN, "backfill", "--rpc", node.url, "--core-only", env=env).finish(30)
    finally:
        for key in (client := redis.from_url(url)).scan_iter(f"*{installation.name()}*"):
            client.delete(key)
    assert (done.returncode, done.output.count("planned again")) == (1, 2)
    assert "workers keep dying over a history job for blocks 0-" in done.output


@pytest.mark.cold
def test_a_temporary_folder_too_deep_for_a_socket_is_named(sqlite, node, spawn, tmp_path):
    (deep := tmp_path / ("x" * 100)).mkdir()
    done = spawn(*XCHAIN, "backfill", "--rpc", node.url, env=sqlite.env | {"TMPDIR": str(deep)}).finish()
    assert (done.returncode, "Traceback" in done.output) == (1, False)
    assert f"cannot start workers from {deep} (TMPDIR)" in done.output


@pytest.mark.cold
def test_a_kill_leaves_no_file_and_no_warning(sqlite, new_node, spawn, request):
    request.addfinalizer(partial(shutil.rmtree, scratch := Path(tempfile.mkdtemp())))  # pytest's own is too deep
    node, env = new_node(80), sqlite.env | {"TMPDIR": str(scratch)}
    node.on("eth_getBlockByNumber", 20, lambda block: process.kill() or block)  # a worker asks for that
    process = spawn(*XCHAIN, "backfill", "--rpc", node.url, "--workers=2", "--core-only", env=env)
    helpers = eventually(lambda: len(found := psutil.Process(process.pid).children()) > 1 and found)
    assert process.finish().returncode == -signal.SIGKILL
    eventually(lambda: not any(map(_runs, helpers)))
    assert (list(scratch.iterdir()), "leaked" in process.output) == ([], False)


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_source_that_is_behind_a_reorg_raises_no_alert(node, new_database, spawn, caplog):
    source = new_database()
    backfill(node)
    server = Server(spawn, source)
    node.reorg(3, 4)
    new_database()
    with pytest.raises(CommandError, match="the anchor confirms no source's tip"):
        command("replicate", "--source", server.url, "--anchor", node.url, "--core-only")
    assert ("passing over the source" in caplog.text, "DISCREPANCY_ALERT" in caplog.text) == (True, False)
    assert "disputed" not in command("status")


@pytest.mark.parametrize("path", ["/api/v1/chains/138/blocks", "/chains/138/blocks", "/api?module=logs&action=getLogs"])
def test_a_lost_database_session_is_no_fault_of_the_server(new_database, node, path):
    new_database("postgresql")
    backfill(node, "--to", 3)

    def end_session(execute, query, *more):
        if "indexer_chain" in query:
            execute("SELECT pg_terminate_backend(pg_backend_pid())", None, *more[1:])
        return execute(query, *more)

    client = Client(headers={"host": "localhost", "accept": "text/html"})
    with connection.execute_wrapper(end_session):
        reply = client.get(path)
    assert (reply.status_code, "The database failed" in reply.text) == (503, True)
    connection.close()
    assert client.get(path).status_code == 200


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_servers_threads_share_their_free_memory(sqlite, spawn):
    script = """if True:
        import ctypes, threading, django
        django.setup()
        from xchain import server
        server.prepare()
        together = threading.Barrier(5)
        for _ in range(4):
            threading.Thread(target=lambda: (bytearray(5000), together.wait())).start()
        together.wait()
        ctypes.CDLL(None).malloc_stats()"""
    done = spawn(
        sys.executable, "-c", script, env=sqlite.env | {"DJANGO_SETTINGS_MODULE": "settings"}, cwd=ROOT
    ).finish()
    assert re.findall(r"Arena \d+", done.output) == ["Arena 0"]


def test_a_stopping_server_closes_a_busy_connection_after_its_reply(sqlite, node, spawn):
    backfill(node, "--to", 3)
    server, asked, answer = spawn(*XCHAIN, "serve", "--port=0", env=sqlite.env), threading.Event(), threading.Event()
    node.intercept = lambda request: asked.set() or (answer.wait(30) and None)
    link = http.client.HTTPConnection(server.url.removeprefix("http://"))
    link.request("GET", "/api?module=proxy&action=eth_gasPrice")
    assert asked.wait(30)
    server.terminate()
    eventually(lambda: not any(own.status == "LISTEN" for own in psutil.Process(server.pid).net_connections()))
    answer.set()
    with link.getresponse() as reply:
        assert (reply.status, reply.getheader("connection")) == (200, "close")
    assert server.finish().returncode == 0
