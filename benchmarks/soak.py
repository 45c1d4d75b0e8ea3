"""The whole system under seeded faults: no wrong or lost row, and no growth. Exits with 1 otherwise.

Each round of faults and load ends in a rest, at which all rows are checked and the processes are measured. The seed
fixes the chains and the plan of faults, but not the timing. Odd seeds spare the indexer on PostgreSQL and the replica
on SQLite from kills, and even seeds the other two. It uses the servers at TEST_POSTGRES_URL and TEST_MARIADB_URL.
"""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import harness, soak_truth
from benchmarks.soak_clients import Load
from benchmarks.soak_system import Member, System

_STEPS, _STEP_SECONDS = 20, 1  # of a round
_FEWEST_ROUNDS = 6
_RECOVERY_SECONDS = 120
# Caches and pools fill and drain with the faults. Workers need two processes and two files once they have been used.
_ALLOWED = {"Memory, MB": 8, "Threads": 3, "Sockets": 3, "Sessions": 3, "Descriptors": 6, "Processes": 2, "Files": 2}

Usage = dict[str, int]


def usage(member: Member) -> Usage:
    """Memory is that of the main process, since workers are few and start afresh. It is left out for a killed one."""
    main, family, found = psutil.Process(member.process.pid), member.family(), Counter[str]()
    if member.steady:
        found["Memory, MB"] = round(main.memory_info().rss / 1e6)
        found["Threads"] = main.num_threads()
        found["Sockets"] = len(main.net_connections("all"))
        found["Descriptors"] = main.num_fds()
    found["Sessions"], found["Processes"] = member.sessions(), len(family)
    found["Files"] = sum(1 for _ in member.index.home.rglob("*"))
    return found


def least(usages: list[Usage]) -> Usage:
    """A leak raises the floor, which passing work does not."""
    return {name: min(usage[name] for usage in usages) for name in usages[0]}


def rest(system: System) -> dict[Member, Usage]:
    system.settle()
    deadline = time.monotonic() + _RECOVERY_SECONDS
    for member in system.members:
        while True:
            assert member.process.poll() is None, f"{member.name} has exited: {member.process.output[-500:]}"
            try:
                soak_truth.has_caught_up(system, member)
                break
            except (AssertionError, OSError) as error:
                assert time.monotonic() < deadline, f"{member.name} did not recover: {error}"
                time.sleep(0.5)
        try:
            soak_truth.has_the_nodes_rows(system, member)
        except AssertionError as error:
            raise AssertionError(f"{member.name}: {error}") from None
    samples = {member: [] for member in system.members}
    for _ in range(4):
        time.sleep(0.3)
        for member, own in samples.items():
            own.append(usage(member))
    return {member: least(own) for member, own in samples.items()}


def soak(system: System, minutes: float, counts: Counter[str], failures: list[str]) -> list[dict[Member, Usage]]:
    system.start()
    watchers = {member: soak_truth.LedgerWatcher(system, member) for member in system.replicas}
    rest(system)
    for watcher in watchers.values():
        watcher.start()
    rounds, end = [], time.monotonic() + 60 * minutes
    try:
        while len(rounds) < _FEWEST_ROUNDS or time.monotonic() < end:
            system.unsettle()
            with Load(system, counts, failures):
                for _ in range(_STEPS):
                    due = time.monotonic() + _STEP_SECONDS
                    system.step()
                    time.sleep(max(due - time.monotonic(), 0))
                system.settle()
            rounds.append(rest(system))
            for member, own in rounds[-1].items():
                print(f"round {len(rounds)}, {member.name}: {own}", file=sys.stderr)
    finally:
        for member, watcher in watchers.items():
            if not (watcher.is_alive() or watcher.faults):
                failures.append(f"the watch on the XChain rows of the {member.name} has failed")
            watcher.done = True
            watcher.join()
            failures += [f"{member.name} showed wrong XChain rows: {fault}" for fault in watcher.faults]
            counts["XChain states checked"] += watcher.looks
    failures += soak_truth.differences_from_a_clean_index(system)
    return rounds


def table(rounds: list[dict[Member, Usage]], failures: list[str]) -> Iterator[str]:
    """The first third is the warm-up. The second is compared with the last."""
    third = len(rounds) // 3
    yield f"| After warm-up → at the end | {' | '.join(_ALLOWED)} |"
    yield "| --- |" + " --: |" * len(_ALLOWED)
    for member in rounds[0]:
        early, late = (least([own[member] for own in part]) for part in (rounds[third:-third], rounds[-third:]))
        cells = [f"{early[name]} → {late[name]}" if name in early else "" for name in _ALLOWED]
        yield f"| {member.name}{'' if member.steady else ', killed at times'} | {' | '.join(cells)} |"
        for name in early:
            if late[name] - early[name] > _ALLOWED[name]:
                failures.append(f"{member.name}: {name} grew from {early[name]} to {late[name]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[harness.COMMON])
    parser.add_argument("--minutes", type=float, default=5, help=f"but at least {_FEWEST_ROUNDS} rounds")
    options = parser.parse_args()
    logging.disable()
    harness.CACHE.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=harness.CACHE))
    counts, failures, rounds = Counter[str](), list[str](), []
    with System(options.seed, folder) as system:
        try:
            rounds = soak(system, options.minutes, counts, failures)
        except AssertionError as error:
            failures.append(str(error))
        with suppress(AttributeError):  # it did not start
            failures += [crash for member in system.members for crash in soak_truth.crashes(member)]
    if rounds:
        print("\n".join(table(rounds, failures)))
        print(f"\nSeed {options.seed}: {len(rounds)} rounds, {system.node.chain.head} EVM blocks, "
              f"{system.ledger.height} XChain blocks.")  # fmt: skip
    for title, counted in (("Faults", system.faults), ("Load", counts)):
        print(f"{title}: {', '.join(f'{count} {name}' for name, count in sorted(counted.items()))}.")
    if failures:
        sys.exit("\n".join([*(f"FAILED: {text[:1500]}" for text in dict.fromkeys(failures)), f"Logs are in {folder}"]))
    print("No wrong or lost row, and no growth.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
