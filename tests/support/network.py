"""Hubs, sync servers and clients, on loopback."""

import json
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3
from django.conf import settings

from settings.sync import Sync
from tests.support.mariadb import LOGIN, differences
from tests.support.nodes import free_port
from tests.support.processes import XCHAIN, command, eventually

QUICK = {
    "BLOCK_POLL_INTERVAL": "20",
    "HASH_CONFIRM_TIMEOUT": "600",
    "CLIENT_RECONNECT_DELAY": "100",
    "BOOTSTRAP_RETRY_BASE_MS": "100",
    "BOOTSTRAP_RETRY_MAX_MS": "500",
    "XCHAIN_AUDIT_SECONDS": "0.5",
    "SYNC_RATE_LIMIT_RPM": "1000000",
    "SNAPSHOT_RATE_FULL": "1000",
    "SNAPSHOT_RATE_INCR": "100000",
}


def fetch(url, method="GET", **options):
    return urllib3.request(method, url, retries=False, timeout=60, **options)


class Hub(ThreadingHTTPServer):
    def __init__(self, databases, network="regtest"):
        self.tree, self.requests, self.network = {}, [], network
        for kind, database in databases.items():
            self.add(kind, database)
        super().__init__(("127.0.0.1", 0), _HubHandler)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        self.env = {"HUB_API_HOST": "127.0.0.1", "HUB_PORT": str(self.server_port)}

    def add(self, kind, database, **changes):
        config = {
            "db_host": LOGIN["host"],
            "db_port": str(LOGIN["port"]),
            "user": LOGIN["user"],
            "pass": LOGIN["password"],
        }
        modules = self.tree.setdefault("bitcoin", {}).setdefault(self.network, {})
        modules[f"xchain-{kind}"] = config | {"name": database.name} | changes

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _HubHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((request, self.headers.get("x-api-key")))
        body = json.dumps(
            {"jsonrpc": "2.0", "result": request["method"] == "ping" or self.server.tree, "id": 1}
        ).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Node:
    """An `xchain run` that keeps its port across restarts."""

    def __init__(self, spawn, hub, env):
        self._spawn, self.hub, self.env, self.port = spawn, hub, env, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.headers = {"authorization": f"Bearer {key}"} if (key := env.get("SYNC_API_KEY")) else {}
        self.start()

    def start(self):
        self.process = self._spawn(*XCHAIN, "run", "--host", "127.0.0.1", "--port", self.port, env=self.env)
        return self

    def ready(self):
        assert self.process.url == self.url
        eventually(lambda: self.fetch("/health").json()["status"] != "starting")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def fetch(self, path, method="GET", **options):
        return fetch(self.url + path, method, **{"headers": self.headers} | options)

    def path(self, route, kind="indexer"):
        return f"/{route}/{kind}/bitcoin/{self.hub.network}"

    def status(self, kind="indexer"):
        return self.fetch(self.path("status", kind)).json()

    def reaches(self, height, kind="indexer"):
        eventually(lambda: self.status(kind).get("block_height") == height, 30)

    def socket_url(self, kind="indexer"):
        return f"ws://127.0.0.1:{self.port}{self.path('subscribe', kind)}"


class Network(ExitStack):
    def __init__(self, mariadb, spawn, monkeypatch):
        super().__init__()
        self.database, self._spawn, self._monkeypatch = mariadb, spawn, monkeypatch
        self.name = "regtest"

    def hub(self, databases):
        return self.enter_context(Hub(databases if isinstance(databases, dict) else {"indexer": databases}, self.name))

    def server(self, databases, *, wait=True, **env):
        node = Node(self._spawn, hub := self.hub(databases), QUICK | hub.env | env)
        return node.ready() if wait else node

    def client_env(self, hub, sources):
        replicas = {
            f"REPLICA_DB_{name}": str(LOGIN[key])
            for name, key in zip(("HOST", "PORT", "USER", "PASS"), LOGIN, strict=True)
        }
        urls = ",".join(getattr(source, "url", source) for source in sources)
        return QUICK | hub.env | replicas | {"SYNC_MODE": "client", "SYNC_SOURCES": urls}

    def client(self, databases, *sources, **env):
        return Node(self._spawn, hub := self.hub(databases), self.client_env(hub, sources) | env).ready()

    def configure(self, env):
        """For commands in this process."""
        with self._monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            config = Sync()
        self._monkeypatch.setattr(settings, "SYNC", config)

    def replicate(self, databases, *sources, **env):
        self.configure(self.client_env(self.hub(databases), sources) | env)
        return command("replicate")


def converges(replica, source, without=(), seconds=30):
    with suppress(AssertionError):
        eventually(lambda: replica.content(without) == source.content(without), seconds)
    assert not differences(replica.content(without), source.content(without))
