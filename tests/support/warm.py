"""Forks xchain processes from one that has imported the big libraries, which are half of a short test's CPU.

It holds nothing of the project, so each process reads its own settings. Mark a test `cold` to have a new interpreter.
"""

import gc
import importlib
import os
import runpy
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

LIBRARIES = """
    asyncio autobahn.twisted.websocket channels.routing coincurve django.contrib.admin django.contrib.postgres.fields
    django.core.handlers.asgi django.core.management.commands.migrate django.db.backends.postgresql.base
    django.db.backends.sqlite3.base django.db.migrations.executor django.test environ filelock msgspec
    prometheus_client psycopg_pool pygments.formatters.html requests rich.progress sqlglot.dialects.mysql
    twisted.internet.asyncioreactor twisted.internet.endpoints twisted.web.http urllib3 websockets.sync.client
    whitenoise.middleware yaml zstandard
"""


class Parent:
    def __init__(self, root):
        self._link, theirs = Pipe()
        self._lock = threading.Lock()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                cwd=root, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
            )  # fmt: skip

    def ask(self, request):
        """Starts a process and gives its id; or, for an id, gives its exit code or None."""
        with self._lock:
            self._link.send(request)
            return self._link.recv()

    def close(self):
        self._link.close()
        self._process.wait()


def _serve(link):
    """Returns in each child, with what it is to run."""
    while True:
        try:
            request = link.recv()
        except EOFError:
            sys.exit()
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            link.send(os.waitstatus_to_exitcode(status) if ended else None)
        elif pid := os.fork():
            link.send(pid)
        else:
            link.close()
            return request


def _become(arguments, folder, env, log):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    for name in LIBRARIES.split():
        with suppress(ModuleNotFoundError):  # an extra
            importlib.import_module(name)
    assert "twisted.internet.reactor" not in sys.modules, "its poller would be shared"
    gc.freeze()
    _become(*_serve(Connection(int(sys.argv[1]))))
