"""An EVM replica's bootstrap beside `backfill` of the same chain, its bytes on the wire, its memory and its latency."""

import time
from contextlib import ExitStack
from statistics import median

import msgspec
import psutil
import urllib3
import zstandard

from benchmarks import harness
from indexer.demo.chain import DemoChain
from indexer.demo.node import DemoNode


def wire_bytes(url: str) -> int:
    [row] = urllib3.request("GET", f"{url}/catalog").json()["databases"]
    total = 0
    for part in ("blocks", "traces"):
        first = 0
        while first is not None:
            reply = urllib3.request("GET", f"{url}/snapshot/evm/{row['coin']}/main/since/{first}?part={part}")
            total += len(reply.data)
            first = msgspec.msgpack.decode(zstandard.decompress(reply.data))["next"] if reply.status == 200 else None
    return total


def bootstrap(options, kind: str, blocks: int, calls: list[str], flags: list[str], rounds: int) -> None:
    chain, pairs = harness.make_chain(blocks, options.seed, *calls), []
    with harness.replay_node(chain) as node:
        for _ in range(rounds):
            with (
                harness.installation(kind, options.postgres, "source") as source,
                harness.installation(kind, options.postgres, "copy") as copy,
            ):
                floor = harness.xchain(source, "backfill", "--rpc", node, *flags)
                with harness.server(source, "serve") as (url, server):
                    run = harness.xchain(copy, "replicate", "--source", url, *flags)
                    served, sent = harness.peak_memory(psutil.Process(server.pid)), wire_bytes(url)
                pairs.append((run.seconds, floor.seconds))
    ours, theirs = (median(column) for column in zip(*pairs, strict=True))
    ratios = sorted(b / a for a, b in pairs)
    print(
        f"{kind}, {blocks} blocks, {'core only' if flags else 'with traces' if calls else 'every stage but traces'}: "
        f"replicate {ours:.1f} s, backfill {theirs:.1f} s: {theirs / ours:.2f} of its speed "
        f"({ratios[0]:.2f} to {ratios[-1]:.2f}); "
        f"{sent / chain.stat().st_size:.3f} of the node's JSON; peak memory "
        f"{run.peak_bytes >> 20} MiB, source {served >> 20} MiB",
        flush=True,
    )


def latency(options) -> None:
    chain, delays = DemoChain(options.seed), []
    chain.mine(20)
    with ExitStack() as stack:
        node = DemoNode(chain, 0)
        stack.callback(node.shutdown)
        env = stack.enter_context(harness.environment()) | {"XCHAIN_POLL_SECONDS": "0.3"}
        source, _ = stack.enter_context(harness.server(env, "run", "--rpc", node.url))
        replica, _ = stack.enter_context(
            harness.server(stack.enter_context(harness.environment()), "run", "--source", source)
        )

        def has(url: str) -> float:
            while urllib3.request("GET", f"{url}/api/v1/chains/138/blocks/{chain.head}").status != 200:
                time.sleep(0.005)
            return time.perf_counter()

        has(replica)
        for _ in range(50):
            time.sleep(0.3)
            with node.lock:
                chain.mine(1)
            committed = has(source)
            delays.append(has(replica) - committed)
    print(f"source commit to replica commit: median {median(delays):.3f} s, worst {max(delays):.3f} s of {len(delays)}")


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=["speed", "memory", "latency"], action="append")
    options = parser.parse_args()
    parts = options.only or ["speed", "memory", "latency"]
    harness.compile_xchain()
    for kind in ("PostgreSQL", "SQLite") if "speed" in parts else ():
        for calls, flags in (([], []), (["--calls"], [])):
            bootstrap(options, kind, options.blocks, calls, flags, options.rounds)
    for blocks in (options.blocks * 3 // 10, options.blocks * 3) if "memory" in parts else ():
        bootstrap(options, "SQLite", blocks, ["--calls"], [], 1)
    if "latency" in parts:
        latency(options)


if __name__ == "__main__":
    main()
