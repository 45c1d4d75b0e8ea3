"""Inputs, servers and measurement for the benchmarks."""

import argparse
import compileall
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT.parent / "shared" / "tools"
CACHE = ROOT / ".cache"
UV = [sys.executable, "-m", "uv"]
XCHAIN = [sys.executable, str(ROOT / "manage.py")]


@dataclass
class Run:
    seconds: float
    peak_bytes: int = 0  # of the largest process
    disk_bytes: int = 0


def arguments(description: str, blocks: int = 1000) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--blocks", type=int, default=blocks)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--postgres", default="postgresql://localhost/postgres", help="a server to make databases on")
    parser.add_argument("--broker", default="amqp://localhost", help="for Celery")
    parser.add_argument("--redis", default="redis://localhost")
    return parser


def compile_xchain() -> None:
    """As pip does on installing; a checkout may have no bytecode."""
    for package in ("xchain", "settings", "indexer", "sync", "explorer_api"):
        compileall.compile_dir(ROOT / package, quiet=1)


def make_chain(blocks: int, seed: int, *options: str) -> Path:
    path = CACHE / f"chain-{blocks}-{seed}{''.join(options)}.jsonl"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        command = [str(TOOLS / "make_chain.py"), str(draft), f"--blocks={blocks}", f"--seed={seed}", *options]
        subprocess.run([*UV, "run", "--quiet", "--script", *command], check=True)
        draft.rename(path)
    return path


@contextmanager
def started(*command: str, **options) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def server(env: dict[str, str], *arguments: str) -> Iterator[tuple[str, subprocess.Popen]]:
    """`serve` or `run`, and its URL."""
    with started(
        *XCHAIN, *arguments, "--port=0", env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        yield re.search(r"http://\S+(?=/)", process.stdout.readline())[0], process


def background(env: dict[str, str], *arguments: str) -> AbstractContextManager[subprocess.Popen]:
    return started(
        *XCHAIN, *arguments, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


@contextmanager
def workers(env: dict[str, str], count: int, processes: int) -> Iterator[list[subprocess.Popen]]:
    """Celery workers that are ready for jobs."""
    xchain(env, "status")  # migrates
    with ExitStack() as stack:
        made = [stack.enter_context(background(env, "worker", f"--workers={processes}")) for _ in range(count)]
        until(lambda: sql(env["DATABASE_URL"], "SELECT count(*) FROM xchain_process") >= count * processes)
        time.sleep(1)  # they subscribe last
        yield made


def until(check: Callable[[], object], pause: float = 0.02) -> float:
    """Seconds until it holds."""
    begun = time.perf_counter()
    while not check():
        time.sleep(pause)
    return time.perf_counter() - begun


@contextmanager
def replay_node(chain: Path, *options: str) -> Iterator[str]:
    with started(
        sys.executable,
        str(TOOLS / "replay_node.py"),
        str(chain),
        *options,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as node:
        yield node.stdout.readline().strip()


def sql(url: str, statement: str):
    with psycopg.connect(url, autocommit=True) as session:
        cursor = session.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@contextmanager
def postgres_database(server: str, label: str) -> Iterator[str]:
    name = f"xchain_bench_{label}_{os.getpid()}"
    sql(server, f"CREATE DATABASE {name}")
    sql(server, "CHECKPOINT")  # so that no run pays for the one before
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        sql(server, f"DROP DATABASE {name} WITH (FORCE)")


def postgres_size(url: str) -> int:
    return sql(url, "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables")


@contextmanager
def environment(database_url: str = "") -> Iterator[dict[str, str]]:
    """For xchain, with a new home. Without a URL it uses SQLite."""
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as home:  # /tmp may be in memory, where fsync is free
        yield os.environ | {"XCHAIN_HOME": home, "DATABASE_URL": database_url, "SYNC_API_KEY": ""}


@contextmanager
def measured(processes: list[subprocess.Popen]) -> Iterator[Run]:
    """Times the block, and watches the memory of the processes put in the list and of their children."""
    run, over = Run(0), threading.Event()

    def watch() -> None:
        while not over.wait(0.25):
            for process in processes:
                with suppress(psutil.Error):
                    parent = psutil.Process(process.pid)
                    family = [parent, *parent.children(recursive=True)]
                    run.peak_bytes = max(run.peak_bytes, *map(peak_memory, family))

    threading.Thread(target=watch, daemon=True).start()
    begun = time.perf_counter()
    try:
        yield run
    finally:
        run.seconds = time.perf_counter() - begun
        over.set()


def peak_memory(process: psutil.Process) -> int:
    """Linux's high-water mark, which no sampling can miss; elsewhere the present size."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return process.memory_info().rss


def xchain(env: dict[str, str], *arguments: str) -> Run:
    processes: list[subprocess.Popen] = []
    with measured(processes) as run:
        processes.append(
            subprocess.Popen(
                [*XCHAIN, *arguments], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
        )
        output, _ = processes[0].communicate()
    if processes[0].returncode:
        sys.exit(f"xchain {arguments[0]} failed:\n{output}")
    return run


def backfill(node: str, database: str, *flags: str, live_indexes: bool = False) -> Run:
    with environment(database) as env:
        if live_indexes:  # only empty tables have their indexes built last
            xchain(env, "backfill", "--rpc", node, "--to", "0", *flags)
        run = xchain(env, "backfill", "--rpc", node, *flags)
        files = Path(env["XCHAIN_HOME"]).glob("*.sqlite3*")
        run.disk_bytes = postgres_size(database) if database else sum(file.stat().st_size for file in files)
    return run
