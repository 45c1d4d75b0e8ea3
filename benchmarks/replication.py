"""XChain replication on `large`, each figure beside its floor. Source and replica share one MariaDB."""

import argparse
import json
import random
import resource
import selectors
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

import psutil

from benchmarks import harness
from benchmarks.xchain_bed import OPTIONS, STREAM, TIP, Bed, Feeder, analyzed, enlarge, store_of, wait_for
from sync import documents
from sync.mariadb import events
from sync.mariadb.draft import Draft
from tests.support.mariadb import Database
from tests.support.network import fetch


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def show(label: str, pairs: list[tuple[float, float]], floor: str) -> None:
    ours, theirs = (median(column) for column in zip(*pairs, strict=True))
    ratios = [a / b for a, b in pairs]
    print(
        f"{label}: {ours:.4g} s; {floor}: {theirs:.4g} s; {ours / theirs:.2f}x "
        f"({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


def dump(source: Database) -> None:
    subprocess.run(["mariadb-dump", *OPTIONS, source.name], stdout=subprocess.DEVNULL, check=True)


def dump_and_restore(source: Database, target: Database) -> None:
    with subprocess.Popen(["mariadb-dump", *OPTIONS, source.name], stdout=subprocess.PIPE) as dumping:
        subprocess.run(["mariadb", *OPTIONS, target.create().name], stdin=dumping.stdout, check=True)


def download(url: str) -> None:
    with fetch(f"{url}/snapshot/{STREAM}", preload_content=False) as reply:
        assert reply.status == 200
        for _ in reply.stream(2**20, decode_content=False):
            pass


def bulk(rounds: int) -> None:
    snapshots, bootstraps, catch_ups = [], [], []
    for _ in range(rounds):
        with Bed() as bed, bed.running(source := bed.large()) as (url, _):
            snapshots.append((timed(lambda: download(url)), timed(lambda: dump(source))))
            floor = timed(lambda: dump_and_restore(source, bed.database()))
            env = bed.env(replica := bed.database(), url)
            bootstraps.append((harness.xchain(env, "replicate").seconds, floor))
            Feeder(source).add(1000)
            catch_ups.append((harness.xchain(env, "replicate").seconds, floor))
            assert replica.height() == TIP + 1000
    show("full snapshot", snapshots, "mariadb-dump")
    show("verified bootstrap", bootstraps, "dump and restore")
    show("catch-up of 1,000 blocks", catch_ups, "dump and restore")


def live(rounds: int) -> None:
    bursts, delays = [], []
    for _ in range(rounds):
        with Bed() as bed, bed.running(source := bed.large()) as (url, _), bed.running(replica := bed.database(), url):
            alone, feeder = Feeder(bed.large()), Feeder(source)
            floor = timed(lambda: alone.add(1000))
            bursts.append((timed(lambda: (feeder.add(1000), wait_for(replica, TIP + 1000))), floor))
            for _ in range(30):
                time.sleep(random.uniform(0.2, 0.4))
                feeder.add()
                delays.append(timed(lambda: wait_for(replica, feeder.height)))
    show("1,000 live blocks", bursts, "straight into MariaDB")
    print(f"source commit to replica commit: median {median(delays):.3f} s, worst {max(delays):.3f} s of {len(delays)}")


def subscribe(port: int) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port))
    link.sendall(
        f"GET /subscribe/{STREAM} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
    )
    heard = b""
    while not heard.endswith(b"}"):
        heard += link.recv(65536)
    return link


def hear(selector: selectors.BaseSelector, height: int) -> None:
    """Until every subscriber has the block's last byte."""
    waiting, end = len(selector.get_map()), b'"source_height":%d}' % height
    while waiting:
        for key, _ in selector.select():
            waiting -= end in key.fileobj.recv(2**18)[-2000:]


def fan_out(rounds: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    pairs = []
    with Bed() as bed, bed.running(source := bed.large()) as (url, _):
        feeder = Feeder(source)

        def to(count: int) -> float:
            with ExitStack() as links, selectors.DefaultSelector() as selector:
                for _ in range(count):
                    selector.register(links.enter_context(subscribe(int(url.rpartition(":")[2]))), selectors.EVENT_READ)
                delays = []
                for _ in range(50):
                    time.sleep(random.uniform(0.1, 0.2))
                    feeder.add()
                    delays.append(timed(lambda: hear(selector, feeder.height)))
            return median(delays)

        pairs = [(to(1000), to(1)) for _ in range(rounds)]
    show("commit to the last of 1,000 subscribers", pairs, "to one")


def roll_back(label: str, replica: Database) -> None:
    """The tip block, taken off and put back, each in a transaction of its own."""
    with store_of(replica) as store:
        tip = store.tip()
        event = json.loads(documents.encode(events.build(store, [tip], tip.height)))[0]

        def commit(change: Callable[[Draft], None]) -> float:
            began = time.perf_counter()
            with store.session.transaction():
                change(Draft(store, None))
            return time.perf_counter() - began

        update = events.parse(STREAM, store.layout, event)
        pairs = [(commit(lambda d: d.roll_back(tip.height - 1)), commit(lambda d: d.apply(update))) for _ in range(50)]
    show(f"rollback of one block, {label}", pairs, "applying it")


def sizes(rounds: int) -> None:
    for times in (1, 10):
        with Bed() as bed:
            source, label = bed.large() if times == 1 else enlarge(bed.large(), times), f"{times}x the data"
            with bed.running(source) as (url, server):
                floor = timed(lambda: dump_and_restore(source, bed.database()))
                run = harness.xchain(bed.env(replica := bed.database(), url), "replicate")
                show(f"verified bootstrap, {label}", [(run.seconds, floor)], "dump and restore")
                before = harness.peak_memory(psutil.Process(server.pid))
                with fetch(f"{url}/snapshot/{STREAM}", preload_content=False):
                    time.sleep(10)
                    after = harness.peak_memory(psutil.Process(server.pid))
            print(
                f"peak memory, {label}: client {run.peak_bytes >> 20} MiB, server {before >> 20} MiB, "
                f"with a stalled reader {after >> 20} MiB"
            )
            roll_back(label, analyzed(replica))


def main() -> None:
    parts = {part.__name__: part for part in (bulk, live, fan_out, sizes)}
    parser = argparse.ArgumentParser(description=__doc__, parents=[harness.COMMON])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    harness.compile_xchain()
    for name in options.only or parts:
        parts[name](options.rounds)


if __name__ == "__main__":
    main()
