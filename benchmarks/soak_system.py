"""What the soak runs: two chains, and four processes that each keep both, with the faults that can befall them."""

import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import django
import MySQLdb
import psutil

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

# ruff: noqa: E402
from benchmarks import harness
from indexer.demo.chain import DemoChain
from tests.support import databases, ledger_model, mariadb, network, replicas
from tests.support.api import Api
from tests.support.nodes import ScriptedNode, free_port, misbehave
from tests.support.processes import XCHAIN, Process
from tests.support.relay import Relay

EVM, LEDGER = "evm/138/main", "indexer/bitcoin/regtest"
# Timers are short, so that what a day would bring happens in minutes.
SETTINGS = network.QUICK | replicas.QUICK | {
    "BLOCK_POLL_INTERVAL": "200", "CLIENT_RECONNECT_DELAY": "500", "HASH_CONFIRM_TIMEOUT": "5000",
    "BOOTSTRAP_RETRY_BASE_MS": "500", "BOOTSTRAP_RETRY_MAX_MS": "2000", "COMPLETENESS_CHECK_INTERVAL": "20000",
    "XCHAIN_AUDIT_SECONDS": "3", "XCHAIN_POLL_SECONDS": "0.5", "XCHAIN_RECONCILE_SECONDS": "10",
    "WS_PING_INTERVAL": "5000", "WS_BACKPRESSURE_STALL_MS": "5000", "SNAPSHOT_STALL_MS": "5000",
}  # fmt: skip


class Link(Relay):
    """Can also stall: it stays open, and carries nothing."""

    def __init__(self, port: int) -> None:
        self.flowing = threading.Event()
        self.flowing.set()
        super().__init__(port)

    def _pump(self, source, sink) -> None:
        flowing = self.flowing

        class Held:
            shutdown = sink.shutdown

            def sendall(self, data: bytes) -> None:
                flowing.wait()
                sink.sendall(data)

        super()._pump(source, Held())


class Member:
    """An `xchain run` with its own folder, index and XChain database. A `steady` one lives throughout."""

    def __init__(self, role: str, index: databases.Database, ledger: mariadb.Database, *, steady: bool) -> None:
        self.index, self.ledger, self.steady = index, ledger, steady
        self.name = f"{role} on {'PostgreSQL' if index.url else 'SQLite'}"
        self.port, self.past = free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = Api(self.url)

    def configure(self, logs: Path, env: dict[str, str], *arguments: str) -> None:
        self._logs, self._arguments = logs / self.name.replace(" ", "-"), arguments
        self._logs.mkdir()
        self._env = SETTINGS | self.index.env | {"TMPDIR": str(self.index.home)} | env

    def command(self, *arguments: object) -> Process:
        self.past.append(Process([*XCHAIN, *arguments], self._logs, self._env, cwd=self.index.home))
        return self.past[-1]

    def start(self) -> None:
        self.process = self.command("run", "--host=127.0.0.1", "--port", self.port, "--workers=2", *self._arguments)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def family(self) -> list[psutil.Process]:
        """With what its killed predecessors have left running. Each led a session."""
        leaders, found = {process.pid for process in self.past}, []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) in leaders and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def sessions(self, *, end: bool = False) -> int:
        """On PostgreSQL and MariaDB."""
        ids = self.ledger.sql(
            "SELECT id FROM information_schema.processlist WHERE db = %s AND id <> CONNECTION_ID()", self.ledger.name
        )
        for row in ids if end else ():
            with suppress(MySQLdb.OperationalError):  # it has gone meanwhile
                self.ledger.sql(f"KILL {row['id']}")
        if not self.index.url:
            return len(ids)
        counted, name = "pg_terminate_backend(pid)" if end else "*", urlsplit(self.index.url).path[1:]
        own = f"datname = '{name}' AND backend_type = 'client backend'"
        return len(ids) + harness.sql(databases.POSTGRES, f"SELECT count({counted}) FROM pg_stat_activity WHERE {own}")

    def stop(self) -> None:
        for process in self.past:
            process.kill()
            process.wait()


class System(ExitStack):
    """Two indexers of one node, which also serve XChain databases; and two replicas, each of both."""

    def __init__(self, seed: int, folder: Path) -> None:
        super().__init__()
        self.dice, self.folder, self._seed = random.Random(seed), folder, seed
        self.faults: Counter[str] = Counter()
        self.mined: dict[str, dict] = {}  # every EVM block that the node has ever had, by hash
        self.ledger_blocks: dict[int, ledger_model.Block] = {}  # the same for XChain, by time
        self._due: dict[object, tuple[float, Callable[[], None]]] = {}  # what mends each fault that lasts

    def start(self) -> None:
        self.node = self.enter_context(ScriptedNode(DemoChain(self._seed)))
        self.ledger = ledger_model.Chain(self._seed)
        self.factory, maker = self.enter_context(databases.Factory(self.folder)), self.enter_context(mariadb.Maker())
        kinds = ("postgresql", "sqlite")[:: 1 if self._seed % 2 else -1]
        self.members = [
            Member(role, self.enter_context(self.factory.database(kind, self.folder)), maker().create(), steady=steady)
            for role, order in (("indexer", kinds), ("replica", kinds[::-1]))
            for kind, steady in zip(order, (True, False), strict=True)
        ]
        databases.disconnect()
        self.sources, self.replicas, self.links = self.members[:2], self.members[2:], []
        self._writers = [ledger_model.Indexer(own.ledger, 100 * at) for at, own in enumerate(self.sources)]
        self.mine(0, 100)
        self.mine_ledger(0, 8)
        for member in self.members:
            env = self.enter_context(network.Hub({"indexer": member.ledger})).env
            if member in self.sources:
                member.configure(self.folder, env, "--rpc", self.node.url)
            else:
                self.links += (links := [self.enter_context(Link(source.port)) for source in self.sources])
                names = (f"REPLICA_DB_{name}" for name in ("HOST", "PORT", "USER", "PASS"))
                env = env | dict(zip(names, map(str, mariadb.LOGIN.values()), strict=True))
                env |= {"SYNC_MODE": "client", "SYNC_SOURCES": ",".join(link.url for link in links)}
                member.configure(self.folder, env, "--chain=138", *(f"--source={link.url}" for link in links))
            self.callback(member.stop)
            member.start()
            member.process.says("Serving on", 120)

    def mine(self, depth: int, length: int) -> None:
        with self.node.lock:
            self.node.reorg(depth, length)
            for number in range(self.node.chain.head - length, self.node.chain.head + 1):
                block = self.node.chain.entry(number)["block"]
                self.mined[block["hash"]] = block
        self.node.requests.clear()

    def mine_ledger(self, depth: int, length: int) -> None:
        self.ledger.drop(depth)
        for _ in range(length):
            while self.ledger.mine().blocks[-1].time in self.ledger_blocks:  # a block is known by its time
                self.ledger.drop(1)
            self.ledger_blocks[self.ledger.blocks[-1].time] = self.ledger.blocks[-1]
        for writer in self.dice.sample(self._writers, 2):
            writer.show(self.ledger)

    def unsettle(self) -> None:
        misbehave(self.node, random.Random(self.dice.random()))

    def step(self) -> None:
        """The chains move, and perhaps something breaks."""
        dice = self.dice
        self.mine(depth := dice.choice((0, 0, 0, 1, 3, 12)), depth + dice.choice((1, 1, 1, 2)))
        self.faults["EVM reorgs"] += bool(depth)
        if dice.random() < 0.4:
            self.mine_ledger(depth := dice.choice((0, 0, 1, 3)), depth + 1)
            self.faults["XChain reorgs"] += bool(depth)
        faults = {
            "cut links": self._cut,
            "stalled links": self._stall,
            "kills": self._kill,
            "pauses": self._pause,
            "ended sessions": lambda member, *_: member.sessions(end=True),
            "rollbacks": self._roll_back,
        }
        # All is drawn before anything is known of the processes, so that a seed always gives the same plan.
        name, *choices = dice.choice(list(faults)), dice.choice(self.members), dice.choice(self.links)
        if (seconds := dice.uniform(-8, 8)) > 0:
            self.faults[name] += bool(faults[name](*choices, seconds))
        if dice.random() < 0.5:  # there seldom is one
            self.faults["killed workers"] += any(map(self._kill_worker, self.members))
        self.mend(time.monotonic())

    def _lasts(self, what: object, seconds: float, harm: Callable[[], object], mend: Callable[[], object]) -> bool:
        if what in self._due:
            return False
        harm()
        self._due[what] = time.monotonic() + seconds, mend
        return True

    def _cut(self, _: Member, link: Link, seconds: float) -> bool:
        return self._lasts(link, seconds, link.cut, lambda: setattr(link, "up", True))

    def _stall(self, _: Member, link: Link, seconds: float) -> bool:
        return self._lasts(link, 2 * seconds, link.flowing.clear, link.flowing.set)

    def _kill(self, member: Member, _: Link, seconds: float) -> bool:
        victim = self.members[self.members.index(member) | 1]
        return self._lasts(victim, seconds / 2, victim.kill, victim.start)

    def _pause(self, member: Member, _: Link, seconds: float) -> bool:
        send = member.process.send_signal
        return self._lasts(member, seconds, lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT))

    def _kill_worker(self, member: Member) -> bool:
        with suppress(psutil.Error):
            for child in psutil.Process(member.process.pid).children():
                for worker in child.children():
                    worker.kill()
                    return True
        return False

    def _roll_back(self, member: Member, _: Link, seconds: float) -> bool:
        if member in self.replicas and seconds > 4:
            stream, keep = LEDGER, self.ledger.height - 4
        else:
            stream, keep = EVM, self.node.chain.head - 60
        process = member.command("rollback", "--stream", stream, "--to", keep, "--yes")
        return self._lasts(process, float("inf"), lambda: None, process.finish)

    def mend(self, until: float = float("inf")) -> None:
        for what, (due, mend) in sorted(self._due.items(), key=lambda item: item[1][0]):
            if due <= until:
                del self._due[what]
                mend()

    def settle(self) -> None:
        self.node.behave()
        self.mend()
