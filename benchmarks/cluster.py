"""Celery beside the embedded mode, more workers against a distant node, and the time to recover from a death."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from benchmarks import harness

PARTS = ["speed", "scale", "recovery"]


@contextmanager
def installation(options) -> Iterator[dict[str, str]]:
    with harness.postgres_database(options.postgres, "cluster") as url, harness.environment(url) as env:
        yield env | {"CELERY_BROKER_URL": options.broker}


def through_celery(options, node: str, workers: int, processes: int, *flags: str) -> float:
    with installation(options) as env, harness.workers(env, workers, processes):
        seconds = harness.xchain(env, "backfill", "--rpc", node, *flags).seconds
        if harness.sql(
            env["DATABASE_URL"], "SELECT count(*) FROM xchain_tally WHERE counts::text LIKE '%place=local%'"
        ):
            raise SystemExit("some jobs did not go to the workers; is the broker running?")
        return seconds


def embedded(options, node: str, *flags: str) -> float:
    with installation(options) as env:
        harness.xchain(env := env | {"CELERY_BROKER_URL": ""}, "status")  # migrates, as a worker has
        return harness.xchain(env, "backfill", "--rpc", node, *flags).seconds


def speed(options, node: str) -> None:
    print("| Blocks/s | Embedded | Celery | Of its speed (lowest to highest) |\n| --- | --: | --: | --: |")
    for label, flags in (("`--core-only`", ["--core-only"]), ("Every stage", [])):
        pairs = [
            (embedded(options, node, *flags), through_celery(options, node, 1, 3, *flags))
            for _ in range(options.rounds)
        ]
        speeds = " | ".join(f"{options.blocks / median(column):.0f}" for column in zip(*pairs, strict=True))
        ratios = sorted(ours / theirs for ours, theirs in pairs)
        print(f"| {label} | {speeds} | {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |", flush=True)


def scale(options, node: str) -> None:
    one, four = (through_celery(options, node, count, 1, "--core-only", "--batch-size=5") for count in (1, 4))
    print(f"one worker {one:.1f} s, four {four:.1f} s: {one / four:.2f} times as fast", flush=True)


def recovery(options, node: str) -> None:
    with installation(options) as env, ExitStack() as stack:

        def ask(query: str):
            return harness.sql(env["DATABASE_URL"], query)

        def pid(label: str | None) -> int:
            return int(label.rpartition(":")[2]) if label else 0

        def leader() -> int:
            return pid(ask("SELECT max(label) FROM xchain_process JOIN indexer_chain ON name = leader"))

        doomed, _ = stack.enter_context(harness.workers(env, 2, 1))
        for _ in range(3):
            stack.enter_context(harness.background(env, "listen", "--rpc", node, "--core-only"))
        harness.until(lambda: ask("SELECT count(*) FROM xchain_process WHERE role = 'listen'") == 3 and leader())
        held = (
            "SELECT max(last) FROM indexer_claim JOIN xchain_process ON name = worker "
            "WHERE kind = 'history' AND result IS NULL AND touched_at > now() - '0.1s'::interval "
            f"AND label LIKE '{doomed.pid}@%'"
        )
        while (block := ask(held)) is None:
            time.sleep(0.01)
        os.killpg(doomed.pid, signal.SIGKILL)
        seconds = harness.until(lambda: ask(f"SELECT count(*) FROM indexer_block WHERE number = {block}"), 0.1)
        print(f"a killed worker's blocks are stored after {seconds:.1f} s")
        for fate, number in (("killed", signal.SIGKILL), ("paused", signal.SIGSTOP)):
            os.killpg(old := leader(), number)
            print(f"a standby replaces a {fate} leader after {harness.until(lambda: leader() not in (0, old)):.1f} s")
        os.killpg(old, signal.SIGCONT)


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    harness.compile_xchain()
    chain, distant = harness.make_chain(options.blocks, options.seed, "--calls"), ("--latency=200", "--max-batch=5")
    for part, flags in ((speed, ()), (scale, distant), (recovery, distant)):
        if part.__name__ in (options.only or PARTS):
            with harness.replay_node(chain, *flags) as node:
                part(options, node)


if __name__ == "__main__":
    main()
