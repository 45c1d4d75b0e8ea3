"""How a backfill's speed and memory change when the chain is ten times as long."""

import time
from bisect import bisect_left

from benchmarks import harness
from xchain.core.threads import in_background

MODES = {"`--core-only`": ["--core-only"], "every stage but traces": ["--skip-stage", "traces"]}
_DONE = "SELECT stage, sum(last - first + 1) FROM indexer_indexedrange GROUP BY stage"


def watched(env: dict[str, str], *arguments: str) -> tuple[harness.Run, list[tuple[dict[str, int], float]]]:
    """With the blocks that each stage had done, ten times a second."""
    harness.xchain(env, "status")  # makes the tables
    running, samples = in_background(harness.xchain, env, *arguments), []
    while not running.done():
        samples.append((dict(harness.rows(env, _DONE)), time.perf_counter()))
        time.sleep(0.1)
    return running.result(), samples


def tenths(samples: list[tuple[dict[str, int], float]], blocks: int) -> float:
    """The last tenth's speed, as a share of the first's. A block counts once its slowest stage is done."""
    stages = samples[-1][0]
    counts = [min(done.get(stage, 0) for stage in stages) for done, _ in samples]
    first = next(at for at, (done, _) in enumerate(samples) if done)  # after start-up
    start, early, late, end = (
        samples[at][1] for at in (first, *(bisect_left(counts, blocks * part // 10) for part in (1, 9, 10)))
    )
    return (early - start) / (end - late)


def measure(options, node: str, kind: str, flags: list[str]) -> list[str]:
    blocks, tenth, backfill = options.blocks, options.blocks // 10, ("backfill", "--rpc", node, *flags)
    with harness.installation(kind, options.postgres, "short") as env:
        short, _ = watched(env, *backfill, "--to", str(tenth - 1))
        harness.xchain(env, "rollback", "--chain", "138", "--to", "1", "--yes")
        early = harness.xchain(env, *backfill, "--to", str(tenth - 1))
    with harness.installation(kind, options.postgres, "long") as env:
        long, samples = watched(env, *backfill)
        undone = harness.xchain(env, "rollback", "--chain", "138", "--to", str(blocks - tenth - 1), "--yes")
        late = harness.xchain(env, *backfill)
    return [
        f"{tenth / short.seconds:.0f}, {blocks / long.seconds:.0f}",
        f"{tenths(samples, blocks):.2f}",
        f"{short.peak_bytes / 1e6:.0f}, {long.peak_bytes / 1e6:.0f}",
        f"{tenth / early.seconds:.0f}, {tenth / late.seconds:.0f}",
        f"{tenth / undone.seconds:.0f}",
    ]


def main() -> None:
    parser = harness.arguments(__doc__, blocks=10_000)
    parser.add_argument("--only", choices=harness.KINDS, action="append")
    options = parser.parse_args()
    harness.compile_xchain()
    print(
        "| | Blocks/s: short, long | Last tenth, of the first's speed | Largest process, MB: short, long "
        "| Indexes live, blocks/s: first tenth, last | `rollback` of the last tenth, blocks/s |"
        "\n| --- | --: | --: | --: | --: | --: |"
    )
    with harness.replay_node(harness.make_chain(options.blocks, options.seed)) as node:
        for kind in options.only or harness.KINDS:
            for mode, flags in MODES.items():
                print(f"| {kind}: {mode} | {' | '.join(measure(options, node, kind, flags))} |", flush=True)


if __name__ == "__main__":
    main()
