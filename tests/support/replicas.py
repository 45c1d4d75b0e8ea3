"""Servers of an EVM index, and a proxy through which one can lie."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import urllib3
import zstandard

from tests.support.api import Api
from tests.support.nodes import free_port
from tests.support.processes import XCHAIN

QUICK = {"CLIENT_RECONNECT_DELAY": "100", "BOOTSTRAP_RETRY_BASE_MS": "50", "BOOTSTRAP_RETRY_MAX_MS": "300",
         "SYNC_RATE_LIMIT_RPM": "100000", "XCHAIN_POLL_SECONDS": "0.2", "XCHAIN_RETRY_SECONDS": "0.01"}  # fmt: skip
LISTS = ("blocks", "transactions", "logs", "token-transfers", "withdrawals", "internal-transactions",
         "created-contracts", "balance-corrections")  # fmt: skip


class Server:
    """An xchain process that keeps its port across restarts."""

    def __init__(self, spawn, database, *arguments, **env):
        self.port = free_port()
        self.url, self.database = f"http://127.0.0.1:{self.port}", database
        self.api = Api(self.url)
        self.start = lambda: setattr(
            self,
            "process",
            spawn(*XCHAIN, *(arguments or ["serve"]), "--port", self.port, env=database.env | QUICK | env),
        )
        self.start()
        assert self.process.url == self.url

    def kill(self):
        self.process.kill()
        self.process.wait()

    def status(self, chain_id=138):
        return self.api.get(f"/status/evm/{chain_id}/main")


def answers(api):
    """All that the API says of a chain."""
    found = {name: api.all(name) for name in LISTS} | {"tokens": api.get("tokens?limit=1000")["results"]}
    for token in found["tokens"]:
        found[token["address"]] = api.fetch(f"tokens/{token['address']}/holders?limit=1000")
    for tx in found["transactions"][:: max(len(found["transactions"]) // 12, 1)]:
        found[tx["hash"]] = [api.fetch(f"transactions/{tx['hash']}{more}") for more in ("", "/trace")]
    return found


class Proxy(ThreadingHTTPServer):
    """`edit(path, page)` may change a decoded page."""

    daemon_threads = True

    def __init__(self, target):
        self.target, self.edit, self.paths = target.url, lambda path, page: None, []
        self.http = urllib3.PoolManager(retries=False, maxsize=8)
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        self.server.paths.append(self.path)
        reply = self.server.http.request("GET", self.server.target + self.path)
        body = reply.data
        if reply.headers.get("content-type") == "application/zstd":
            page = msgspec.msgpack.decode(zstandard.decompress(body))
            body = self.server.edit(self.path, page) or zstandard.compress(msgspec.msgpack.encode(page))
        self.send_response(reply.status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
