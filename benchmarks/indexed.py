"""Indexed databases that are kept between runs, and a server on one, for the benchmarks of reading."""

import http.client
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from benchmarks import harness

_ADDRESS_AND_AMOUNT = [{"name": "to", "type": "address"}, {"name": "value", "type": "uint256"}]
_ABI = [{"type": "function", "name": "transfer", "inputs": _ADDRESS_AND_AMOUNT}]


class Client:
    """Keeps one connection. A path that has no leading slash is below the chain's REST routes."""

    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def ask(self, path: str) -> tuple[int, bytes]:
        self._connection.request("GET", path if path.startswith("/") else f"/api/v1/chains/138/{path}")
        reply = self._connection.getresponse()
        return reply.status, reply.read()

    def has(self, path: str) -> bool:
        return self.ask(path)[0] == 200

    def get(self, path: str) -> bytes:
        status, body = self.ask(path)
        if status != 200 or b'"message":"NOTOK"' in body[:40]:
            sys.exit(f"{path}: {body!r}")
        return body

    def rows(self, path: str) -> list[dict]:
        return json.loads(self.get(path))["results"]

    def busiest(self, path: str, column: str) -> str:
        return statistics.mode(row[column] for row in self.rows(f"{path}{'&' if '?' in path else '?'}limit=1000"))

    def milliseconds(self, path: str) -> float:
        begun = time.perf_counter()
        self.get(path)
        return 1000 * (time.perf_counter() - begun)


@contextmanager
def served(kind: str, blocks: int, seed: int, postgres: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The URL of `xchain serve` on a chain with every stage done, and its environment.

    The first call builds the database. Later ones only migrate it, and let new stages catch up.
    """
    name = f"xchain_kept_{blocks}_{seed}"
    home, database = harness.CACHE / f"{name}_{kind.lower()}", ""
    if kind == "PostgreSQL":
        database = urlsplit(postgres)._replace(path=f"/{name}").geturl()
        if not harness.sql(postgres, f"SELECT count(*) FROM pg_database WHERE datname = '{name}'"):
            harness.sql(postgres, f"CREATE DATABASE {name}")
    env = os.environ | {"XCHAIN_HOME": str(home), "DATABASE_URL": database, "SYNC_API_KEY": ""}
    with harness.server(env, "serve") as (url, _):
        if not _is_done(Client(url), blocks):
            _fill(Client(url), env, blocks, seed)
        yield url, env


def _is_done(client: Client, blocks: int) -> bool:
    chain = next(iter(json.loads(client.ask("/health")[1])["chains"]), None)
    if not chain or (chain["latest_indexed"] or 0) < blocks - 1 or chain["gaps"] or not client.rows("contracts"):
        return False
    return not any(stage["on"] and stage["pending"] for stage in chain["stages"].values())


def _fill(client: Client, env: dict[str, str], blocks: int, seed: int) -> None:
    print(f"Indexing {blocks} blocks into {env['DATABASE_URL'] or env['XCHAIN_HOME']}", file=sys.stderr)
    with harness.replay_node(harness.make_chain(blocks, seed, "--calls")) as node:
        harness.xchain(env, "backfill", "--rpc", node)
        (abi := harness.CACHE / "transfer-abi.json").write_text(json.dumps(_ABI))
        token = client.busiest("transactions?to_block=20", "to")
        harness.xchain(env, "abi", "add", str(abi), "--chain", "138", "--address", token)
        harness.xchain(env, "backfill", "--rpc", node)
    if env["DATABASE_URL"]:
        harness.sql(env["DATABASE_URL"], "VACUUM ANALYZE")  # as autovacuum does within a minute


def drop(blocks: int, seed: int, postgres: str) -> None:
    name = f"xchain_kept_{blocks}_{seed}"
    harness.sql(postgres, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
    for kind in harness.KINDS:
        shutil.rmtree(harness.CACHE / f"{name}_{kind.lower()}", ignore_errors=True)
