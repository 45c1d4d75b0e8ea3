"""Runs every benchmark in turn, as docs/performance.md gives them."""

import argparse
import subprocess
import sys

from benchmarks import harness

RUNS = (
    "backfill",
    "backfill --latency 50 --rounds 1",
    "stages",
    "quiet",
    "growth",
    "head",
    "cluster",
    "serving",
    "pages",
    "commands",
    "replicas",
    "replication",
    "soak",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[harness.COMMON])
    parser.add_argument("--only", choices=sorted({run.split()[0] for run in RUNS}), action="append")
    options = vars(parser.parse_args())
    only, failed = options.pop("only"), []
    passed_on = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    for run in RUNS:
        name, *own = run.split()
        if not only or name in only:
            print(f"\n## {run}\n", flush=True)
            if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *own, *passed_on]).returncode:
                failed.append(run)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
