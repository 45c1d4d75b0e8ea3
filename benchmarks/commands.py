"""Times start-up, `verify`, `export` and a rollback on a chain and on a tenth of it, and the heaviest real block."""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

import urllib3

from benchmarks import harness, indexed
from benchmarks.indexed import Client
from indexer.demo.chain import DemoChain
from indexer.demo.node import DemoNode
from xchain.core import keys

HEAVY = 15_537_394  # of mainnet, with 10,041 logs
EXPORTED = 300  # blocks


def seconds(work: Callable[[], object], times: int = 5) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(times))


def first_answer(env: dict[str, str], *arguments: str) -> float:
    began = time.perf_counter()
    with harness.server(env, *arguments) as (url, _):
        harness.until(lambda: Client(url).has("blocks/1"))
        return time.perf_counter() - began


def download(url: str) -> None:
    with urllib3.request("GET", url, preload_content=False) as reply, tempfile.TemporaryFile() as file:
        assert reply.status == 200
        shutil.copyfileobj(reply, file)


def plain_csv(env: dict[str, str], query: str) -> None:
    """The floor of an export: no joins and no decoding."""
    with tempfile.TemporaryFile("w") as file:
        csv.writer(file).writerows(
            [v.hex() if type(v) is bytes else v for v in row] for row in harness.rows(env, query)
        )


def on_chain(options, kind: str, blocks: int) -> dict[str, str]:
    with (
        indexed.served(kind, blocks, options.seed, options.postgres) as (url, env),
        tempfile.TemporaryDirectory() as out,
    ):
        figures = {
            "`status`, s": f"{seconds(lambda: harness.xchain(env, 'status')):.2f}",
            "`serve`, to its first answer, s": f"{median(first_answer(env, 'serve') for _ in range(5)):.2f}",
        }
        for flags in ((), ("--skip-senders",)):
            run = harness.xchain(env, "verify", *flags)
            label = f"`{' '.join(['verify', *flags])}`, blocks/s (MB)"
            figures[label] = f"{blocks / run.seconds:.0f} ({run.peak_bytes / 1e6:.0f})"

        first = blocks - min(EXPORTED, blocks)
        for name, table in (("logs", "log"), ("transactions", "transaction")):
            stored = f"FROM indexer_{table} WHERE id >= {keys.pack(0, first)}"
            [(total,)] = harness.rows(env, f"SELECT count(*) {stored}")
            for suffix in ("csv", "jsonl", "parquet"):
                run = harness.xchain(env, "export", name, "--from", str(first), "-o", str(Path(out, f"rows.{suffix}")))
                figures[f"`export {name}`, {suffix}, rows/ms (MB)"] = (
                    f"{total / run.seconds / 1e3:.0f} ({run.peak_bytes / 1e6:.0f})"
                )
            for label, work in {
                "over HTTP, csv": lambda: download(f"{url}/api/v1/chains/138/{name}?from_block={first}&format=csv"),
                "floor: the bare table as CSV": lambda: plain_csv(env, f"SELECT * {stored}"),
            }.items():
                figures[f"`{name}` {label}, rows/ms"] = f"{total / seconds(work, 1) / 1e3:.0f}"

    with harness.replay_node(harness.chain_end(harness.make_chain(blocks, options.seed, "--calls"), 5)) as node:
        undo = subprocess.run(
            [sys.executable, "-m", "benchmarks.undo", node], env=env, stdout=subprocess.PIPE, check=True
        )
    figures["Rollback of one block, and applying it, ms"] = "{:.0f}, {:.0f}".format(*map(float, undo.stdout.split()))
    return figures


def heavy_block(options, kind: str) -> dict[str, str]:
    recorded = harness.TOOLS.parent / "evm" / "blocks" / f"mainnet-{HEAVY}"
    with harness.replay_node(recorded) as node, harness.installation(kind, options.postgres, "heavy") as env:
        harness.xchain(env, "status")  # makes the tables
        runs = {"backfill": ("--rpc", node, "--from", str(HEAVY)), "verify": (), "export": ("logs",)}
        figures = {f"`{name}`": harness.xchain(env, name, *given).seconds for name, given in runs.items()}
        with harness.server(env, "serve") as (url, _):
            client = Client(url)
            busiest = client.busiest("logs", "transaction_hash")
            emitted = len(json.loads(client.get(f"transactions/{busiest}"))["logs"])
            for label, path in {
                "REST: a page of its logs": f"logs?block={HEAVY}",
                f"REST: its transaction with {emitted:,} logs": f"transactions/{busiest}",
                "Etherscan: 1,000 of its logs": f"/v2/api?module=logs&action=getLogs&fromBlock={HEAVY}&toBlock={HEAVY}",
                "The block's page": f"/chains/138/block/{HEAVY}",
                "That transaction's page": f"/chains/138/tx/{busiest}",
            }.items():
                figures[label] = seconds(lambda: client.get(path))
        undo = harness.xchain(env, "rollback", "--chain", "138", "--to", "-1", "--yes")
    return {label: f"{1000 * taken:.0f}" for label, taken in (figures | {"`rollback`": undo.seconds}).items()}


def with_node(options, kind: str) -> dict[str, str]:
    """What the server asks a node for, beside asking the node."""
    chain = DemoChain(options.seed)
    chain.mine(200)
    node = DemoNode(chain, 0)
    with harness.installation(kind, options.postgres, "node") as env:
        harness.xchain(env, "backfill", "--rpc", node.url)
        with harness.server(env, "serve") as (url, _):
            client, strangers = Client(url), (f"0x{n:040x}" for n in count(1))  # so that no cache answers

            def directly() -> None:
                call = {"jsonrpc": "2.0", "id": 1, "method": "eth_getBalance", "params": [next(strangers), "latest"]}
                urllib3.request("POST", node.url, json=call)

            asks = {"The node itself": directly} | {
                label: lambda path=path: client.get(path.format(next(strangers)))
                for label, path in {
                    "`addresses/{address}/balance`": "addresses/{}/balance",
                    "`account.balance`": "/v2/api?module=account&action=balance&address={}",
                    "`proxy.eth_getCode`": "/v2/api?module=proxy&action=eth_getCode&address={}&tag=latest",
                }.items()
            }
            times = {label: [1000 * seconds(ask, 1) for _ in range(101)][1:] for label, ask in asks.items()}
    node.shutdown()
    return {label: harness.spread(taken, 99, 1) for label, taken in times.items()}


def show(title: str, columns: dict[str, dict[str, str]]) -> None:
    print(f"| {title} | {' | '.join(columns)} |\n| --- |{' --: |' * len(columns)}")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(column[label] for column in columns.values())} |")
    print(flush=True)


def main() -> None:
    options = harness.arguments(__doc__, blocks=3000).parse_args()
    harness.compile_xchain()
    with harness.environment() as env:
        print(
            f"`run --demo`, to its first block: {median(first_answer(env, 'run', '--demo') for _ in range(5)):.2f} s\n"
        )
    sizes = [(kind, blocks) for kind in harness.KINDS for blocks in (options.blocks // 10, options.blocks)]
    show("", {f"{kind}, {blocks:,} blocks": on_chain(options, kind, blocks) for kind, blocks in sizes})
    show("The block with 10,041 logs, ms", {kind: heavy_block(options, kind) for kind in harness.KINDS})
    show("With a node, ms, p50 / p99", {kind: with_node(options, kind) for kind in harness.KINDS})


if __name__ == "__main__":
    main()
