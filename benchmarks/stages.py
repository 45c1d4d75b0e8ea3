"""Times `xchain backfill` with its stages beside `--core-only`, in interleaved rounds."""

import statistics
from collections import defaultdict
from contextlib import nullcontext

from benchmarks import harness

CORE = "`--core-only`"
MODES = {CORE: ["--core-only"], "Every stage but traces": ["--skip-stage", "traces"], "Every stage": []}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    harness.compile_xchain()
    runs = defaultdict(list)
    with harness.replay_node(harness.make_chain(options.blocks, options.seed, "--calls")) as node:
        for _ in range(options.rounds):
            for kind in ("PostgreSQL", "SQLite"):
                for mode, flags in MODES.items():
                    made = (
                        nullcontext("") if kind == "SQLite" else harness.postgres_database(options.postgres, "stages")
                    )
                    with made as database:
                        runs[kind, mode].append(harness.backfill(node, database, *flags))
    print("| | Blocks/s | Of the core's speed (lowest to highest) | Largest process, MB | Disk, kB a block |")
    print("| --- | --: | --: | --: | --: |")
    for (kind, mode), own in runs.items():
        shares = sorted(core.seconds / run.seconds for core, run in zip(runs[kind, CORE], own, strict=True))
        share = "1" if mode == CORE else f"{statistics.median(shares):.2f} ({shares[0]:.2f} to {shares[-1]:.2f})"
        speed = statistics.median(options.blocks / run.seconds for run in own)
        memory, disk = max(run.peak_bytes for run in own) / 1e6, own[0].disk_bytes / options.blocks / 1e3
        print(f"| {kind}: {mode[0].lower()}{mode[1:]} | {speed:.0f} | {share} | {memory:.0f} | {disk:.0f} |")


if __name__ == "__main__":
    main()
