"""Times `xchain backfill --core-only` beside ethereum-etl, cryo and the COPY floor, in interleaved rounds."""

import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psycopg

from benchmarks import cryo, ethereum_etl, harness
from benchmarks.harness import Run, postgres_database, sql
from xchain.core import keys

PEER = "ethereum-etl, PostgreSQL"
TABLES = [f"indexer_{name}" for name in ("block", "transaction", "log", "tokentransfer", "withdrawal")]
FLOOR_STEP = 40  # blocks in one transaction, about what xchain commits at once


def copy_floor(filled: str, empty: str, blocks: int) -> Run:
    """COPY of xchain's own rows, already encoded, on two connections with indexes live."""
    with harness.environment(empty) as env:
        harness.xchain(env, "status")  # makes the tables
    steps = []
    with psycopg.connect(filled) as session:
        for first in range(0, blocks, FLOOR_STEP):
            low, high = keys.bounds(0, first, first + FLOOR_STEP - 1)
            steps.append({})
            for table in TABLES:
                rows = f"SELECT * FROM {table} WHERE id BETWEEN {low} AND {high} ORDER BY id"
                with session.cursor().copy(f"COPY ({rows}) TO STDOUT (FORMAT BINARY)") as copy:
                    steps[-1][table] = b"".join(copy)

    def load(share: list[dict[str, bytes]]) -> None:
        with psycopg.connect(empty) as session:
            for step in share:
                for table, data in step.items():
                    with session.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
                        copy.write(data)
                session.commit()

    with harness.measured([]) as run, ThreadPoolExecutor(2) as threads:
        list(threads.map(load, [steps[0::2], steps[1::2]]))
    run.disk_bytes = harness.postgres_size(empty)
    return run


def one_round(node: str, options) -> dict[str, Run]:
    runs, server, blocks = {}, options.postgres, options.blocks
    with postgres_database(server, "etl") as database:
        runs[PEER] = ethereum_etl.run(options.etl_python, node, database, blocks)
        counts = [sql(database, f"SELECT count(*) FROM {table}") for table in ("blocks", "transactions", "logs")]
    runs["cryo, Parquet"], written = cryo.run(node, blocks)
    with postgres_database(server, "xchain") as database:
        runs["xchain, PostgreSQL"] = harness.backfill(node, database, "--core-only")
        if not counts == written == [sql(database, f"SELECT count(*) FROM {table}") for table in TABLES[:3]]:
            raise SystemExit("xchain and its peers stored different numbers of blocks, transactions or logs")
        with postgres_database(server, "floor") as empty:
            runs["COPY floor, indexes live"] = copy_floor(database, empty, blocks)
    with postgres_database(server, "live") as database:
        runs["xchain, PostgreSQL, indexes live"] = harness.backfill(node, database, "--core-only", live_indexes=True)
    runs["xchain, SQLite"] = harness.backfill(node, "", "--core-only")
    runs["xchain, SQLite, indexes live"] = harness.backfill(node, "", "--core-only", live_indexes=True)
    return runs


def report(rounds: dict[str, list[Run]], blocks: int) -> None:
    print("| | Blocks/s | Times ethereum-etl (lowest to highest) | Largest process, MB | Disk, kB a block |")
    print("| --- | --: | --: | --: | --: |")
    for name, runs in rounds.items():
        ratios = sorted(peer.seconds / run.seconds for peer, run in zip(rounds[PEER], runs, strict=True))
        speed = statistics.median(blocks / run.seconds for run in runs)
        ratio = f"{statistics.median(ratios):.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})" if name != PEER else "1"
        memory = round(max(run.peak_bytes for run in runs) / 1e6) or ""
        print(f"| {name} | {speed:.1f} | {ratio} | {memory} | {runs[0].disk_bytes / blocks / 1e3:.0f} |")


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency", default="0", help="of the node, in milliseconds")
    options = parser.parse_args()
    harness.compile_xchain()
    chain = harness.make_chain(options.blocks, options.seed)
    shown = ("server_version", "shared_buffers", "fsync", "synchronous_commit")
    print("PostgreSQL:", ", ".join(f"{name} {sql(options.postgres, f'SHOW {name}')}" for name in shown))
    rounds = defaultdict(list)
    with harness.replay_node(chain, "--latency", options.latency, program=["-m", cryo.__name__]) as node:
        for _ in range(options.rounds):
            for name, run in one_round(node, options).items():
                rounds[name].append(run)
    report(rounds, options.blocks)


if __name__ == "__main__":
    main()
