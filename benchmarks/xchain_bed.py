"""XChain databases, hubs and sync processes for the benchmarks."""

import gzip
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import django
import MySQLdb

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

# ruff: noqa: E402
from benchmarks import harness
from settings.sync import Login
from sync.mariadb import hashes, state_hash, verification
from sync.mariadb.session import Session
from sync.mariadb.store import Store
from sync.records import Part, Stream
from tests.support.mariadb import LOGIN, Database, Maker
from tests.support.network import Hub, fetch

STREAM = Stream("indexer", "bitcoin", "mainnet")
LARGE = harness.TOOLS.parent / "xchain" / "large"
OPTIONS = [f"--{name}={value}" for name, value in LOGIN.items()]
TIP, BLOCKS = 905_000, 5000


@cache
def next_blocks() -> list[str]:
    with gzip.open(LARGE / "next-blocks.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


@contextmanager
def store_of(database: Database) -> Iterator[Store]:
    with Session(Login(*LOGIN.values()), database.name) as session:
        yield Store(session, STREAM)


def analyzed(database: Database) -> Database:
    database.sql(f"ANALYZE TABLE {', '.join(database.names())}")
    return database


class Feeder:
    """Commits the next blocks, as an indexer would."""

    def __init__(self, database: Database) -> None:
        self._link = MySQLdb.connect(**LOGIN, database=database.name, charset="utf8mb4")
        self.height = database.height()

    def add(self, count: int = 1) -> None:
        for _ in range(count):
            self._link.query(f"BEGIN;{next_blocks()[self.height - TIP]};COMMIT")
            while self._link.next_result() == 0:
                pass
            self.height += 1


def wait_for(database: Database, height: int) -> None:
    while database.value("SELECT MAX(block_index) FROM blocks") != height:
        time.sleep(0.002)


class Bed(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.database = self.enter_context(Maker())
        self._env = self.enter_context(harness.environment())

    def large(self) -> Database:
        return analyzed(self.database().restore(gzip.decompress((LARGE / "base.sql.gz").read_bytes())))

    def env(self, database: Database, *sources: str) -> dict[str, str]:
        """With the default settings, apart from limits that a benchmark would hit."""
        env = self._env | self.enter_context(Hub({"indexer": database}, STREAM.network)).env
        env |= {"SNAPSHOT_RATE_FULL": "1000", "WS_MAX_PER_IP": "2000"}
        replicas = dict(zip(("HOST", "PORT", "USER", "PASS"), map(str, LOGIN.values()), strict=True))
        client = {f"REPLICA_DB_{name}": value for name, value in replicas.items()}
        return env | (client | {"SYNC_MODE": "client", "SYNC_SOURCES": ",".join(sources)} if sources else {})

    @contextmanager
    def running(self, database: Database, *sources: str) -> Iterator[tuple[str, subprocess.Popen]]:
        with harness.server(self.env(database, *sources), "run", "--host=127.0.0.1") as (url, process):
            while fetch(url + "/health").status != 200:
                time.sleep(0.05)
            while sources and not fetch(f"{url}/status/{STREAM}").json().get("audited_at"):
                time.sleep(0.5)
            yield url, process


def enlarge(database: Database, times: int) -> Database:
    """Repeats the activity of `large` with later heights and keys, and hashes the new blocks."""
    top = {name: database.value(f"SELECT MAX({key}) FROM {name}") for name, key in
           {"actions": "action_index", "transactions": "tx_index", "index_transactions": "id"}.items()}  # fmt: skip
    shifts = dict.fromkeys(("action_index", "execution_index", "order_action_index"), top["actions"])
    shifts |= {"tx_index": top["transactions"], "block_index": BLOCKS}
    shifts |= {
        f"{kind}_hash_id": top["index_transactions"] for kind in ("tx", "ledger", "actions", "contract", "state")
    }
    with store_of(database) as store:
        for table, key in store.scoped().items():
            columns = {n: c for n, c in store.catalog.tables[table].items() if not (c.generated or c.automatic)}
            values = ", ".join(
                f"t.`{name}` + seq * {shifts[name]}" if name in shifts else f"t.`{name}`" for name in columns
            )
            if table != "tokens":
                names = ", ".join(f"`{name}`" for name in columns)
                database.sql(
                    f"INSERT INTO {table} ({names}) SELECT {values} FROM seq_1_to_{times - 1} JOIN {table} t "
                    f"ORDER BY seq, t.{key}, {'t.id' if table == 'contract_state' else 1}"
                )
        shifted = f"id + seq * {top['index_transactions']}"
        database.sql(
            f"INSERT INTO index_transactions SELECT {shifted}, SHA2({shifted}, 256) FROM "
            f"seq_1_to_{times - 1} JOIN index_transactions"
        )
        database.sql(
            "UPDATE balances SET amount = TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM "
            f"CAST(amount AS DECIMAL(60, 18)) * {times}))"
        )
        analyzed(database)
        tip, previous = TIP + BLOCKS * (times - 1), store.marks(TIP, TIP)[0].hashes
        for first in range(TIP + 1, tip + 1, 500):
            lists, texts = verification.hashed_rows(store, first, first + 499, tip), []
            for row in database.sql(
                "SELECT * FROM blocks WHERE block_index BETWEEN %s AND %s ORDER BY block_index", first, first + 499
            ):
                previous = hashes.block_hashes(row["block_index"], lists.get(row["block_index"], {}), previous)
                texts += [(row[f"{name}_id"], text) for name, text in previous.items()]
            store.insert(Part("", "index_transactions", ("id", "hash"), texts), upsert=True)
        database.sql(
            "UPDATE index_transactions SET hash = %s WHERE id = %s",
            state_hash.compute(store, tip),
            row["state_hash_id"],
        )
    return database
