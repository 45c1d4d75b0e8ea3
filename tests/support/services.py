"""The machine's Redis and RabbitMQ, and private servers that a test may kill and start again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import kombu
import psycopg
import pytest
import redis

from tests.support.nodes import free_port
from tests.support.processes import Process, eventually


def shared_redis():
    url = os.environ.get("TEST_REDIS_URL", "redis://localhost")
    try:
        redis.from_url(url).ping()
    except redis.RedisError as error:
        pytest.skip(f"needs Redis (TEST_REDIS_URL): {error}")
    return url


def program(name, *folders):
    places = [*(str(path) for pattern in folders for path in sorted(Path("/").glob(pattern))), os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(places)) or pytest.skip(f"needs {name}")


class Private(ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="xchain-test-")))
        self.port, self.process = free_port(), None
        self.callback(self.kill)

    def _spawn(self, *command, **options):
        self.process = Process(command, self.folder, **options)

    def kill(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait(self):
        def answers():
            assert self.process.poll() is None, self.process.output
            with suppress(OSError, psycopg.Error, redis.RedisError):
                return self._answers()

        eventually(answers, 120)


class Redis(Private):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def start(self):
        self._spawn(program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", "")

    def _answers(self):
        return redis.from_url(self.url).ping()


class Postgres(Private):
    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def start(self):
        initdb, data = Path(program("initdb", "usr/lib/postgresql/*/bin")), self.folder / "data"
        user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if not data.exists():
            if user:
                shutil.chown(self.folder, **user)
            command = [initdb, "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", data]
            subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **user)
        self._spawn(initdb.with_name("postgres"), "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", "", **user)

    def kill(self):
        """An immediate shutdown: the next start recovers as from a crash."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def _answers(self):
        with psycopg.connect(self.url):
            return True


class Rabbit(Private):
    def __init__(self):
        super().__init__()
        self._mapper = free_port()
        self.enter_context(Process([program("epmd"), "-address", "127.0.0.1", "-port", self._mapper], self.folder))

    @property
    def url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}//"

    def start(self):
        (self.folder / "plugins").write_text("[].")
        own = {
            "NODENAME": "xchain@localhost",
            "NODE_IP_ADDRESS": "127.0.0.1",
            "NODE_PORT": self.port,
            "DIST_PORT": free_port(),
            "MNESIA_BASE": self.folder,
            "LOG_BASE": self.folder,
            "ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "CONFIG_FILE": self.folder / "none",
            "CONF_ENV_FILE": self.folder / "none",
            "SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none "
            "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        env = {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
        env |= {"HOME": str(self.folder), "ERL_EPMD_PORT": str(self._mapper)}
        self._spawn(program("rabbitmq-server", "usr/lib/rabbitmq/bin"), env=env)

    def _answers(self):
        with socket.create_connection(("127.0.0.1", self.port)):
            return True

    def connection(self):
        return kombu.Connection(self.url, transport_options={"confirm_publish": True})
