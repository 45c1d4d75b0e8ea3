"""Inputs, servers and measurement for the benchmarks."""

import argparse
import compileall
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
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
KINDS = ("SQLite", "PostgreSQL")


@dataclass
class Run:
    seconds: float
    peak_bytes: int = 0  # of the largest process
    disk_bytes: int = 0


COMMON = argparse.ArgumentParser(add_help=False)
COMMON.add_argument("--seed", type=int, default=2027)
COMMON.add_argument("--postgres", default="postgresql://localhost/postgres", help="a server to make databases on")
COMMON.add_argument("--broker", default="amqp://localhost", help="for Celery")
COMMON.add_argument("--redis", default="redis://localhost")
COMMON.add_argument("--etl-python", default="3.10", help="the Python that uv gives ethereum-etl")


def arguments(description: str, blocks: int = 1000) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, parents=[COMMON])
    parser.add_argument("--blocks", type=int, default=blocks)
    return parser


def spread(values: Sequence[float], percentile: int, places: int) -> str:
    high = statistics.quantiles(values, n=100, method="inclusive")[percentile - 1]
    return f"{statistics.median(values):.{places}f} / {high:.{places}f}"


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


def chain_end(chain: Path, blocks: int) -> Path:
    """Its genesis and its last blocks, which a node loads at once."""
    if not (path := chain.with_suffix(f".last-{blocks}.jsonl")).exists():
        with chain.open("rb") as lines:
            path.write_bytes(b"".join([next(lines), *deque(lines, blocks)]))
    return path


def peer_python(name: str, python: str, packages: str) -> Path:
    """The interpreter of an environment that has these packages."""
    if not (done := CACHE / name / "installed").exists():
        subprocess.run([*UV, "venv", "--quiet", "--clear", "--python", python, done.parent], check=True)
        install = [*UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", done.parent]
        subprocess.run([*install, *packages.split()], check=True)
        done.touch()
    return done.parent / "bin" / "python"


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
def replay_node(chain: Path, *options: str, program: Sequence[str] = (str(TOOLS / "replay_node.py"),)) -> Iterator[str]:
    command = [sys.executable, *program, str(chain), *options]
    with started(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as node:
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
def installation(kind: str, server: str, label: str) -> Iterator[dict[str, str]]:
    """The environment of a new database of one of the KINDS."""
    with postgres_database(server, label) if kind != "SQLite" else nullcontext("") as url, environment(url) as env:
        yield env


def rows(env: dict[str, str], query: str) -> list[tuple]:
    url, file = env["DATABASE_URL"], Path(env["XCHAIN_HOME"], "xchain.sqlite3")
    with closing(psycopg.connect(url) if url else sqlite3.connect(file)) as session:
        return session.execute(query).fetchall()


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


def timed(*command: str | Path, env: dict[str, str] | None = None) -> Run:
    processes: list[subprocess.Popen] = []
    with measured(processes) as run:
        processes.append(
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        output, _ = processes[0].communicate()
    if processes[0].returncode:
        sys.exit(f"{' '.join(map(str, command[1:3]))} failed:\n{output}")
    return run


def xchain(env: dict[str, str], *arguments: str) -> Run:
    return timed(*XCHAIN, *arguments, env=env)


def backfill(node: str, database: str, *flags: str, live_indexes: bool = False) -> Run:
    with environment(database) as env:
        if live_indexes:  # only empty tables have their indexes built last
            xchain(env, "backfill", "--rpc", node, "--to", "0", *flags)
        run = xchain(env, "backfill", "--rpc", node, *flags)
        files = Path(env["XCHAIN_HOME"]).glob("*.sqlite3*")
        run.disk_bytes = postgres_size(database) if database else sum(file.stat().st_size for file in files)
    return run
