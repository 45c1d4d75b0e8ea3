"""Runs xchain as users do: in this process for speed, or as a process of its own."""

import io
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from django.core.management import call_command

ROOT = Path(__file__).resolve().parents[2]
XCHAIN = (sys.executable, str(ROOT / "manage.py"))


def command(*arguments):
    """Returns what it printed. A failure is a CommandError."""
    output = io.StringIO()
    call_command(*map(str, arguments), stdout=output, stderr=output)
    return output.getvalue()


def backfill(node, *options):
    """The core index alone."""
    return backfill_all(node, "--core-only", *options)


def backfill_all(node, *options):
    return command("backfill", "--rpc", getattr(node, "url", node), *options)


def eventually(check, seconds=60):
    """The first true result of `check`."""
    deadline, spent = time.monotonic() + seconds, time.thread_time()
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        cost, spent = time.thread_time() - spent, time.thread_time()
        time.sleep(min(max(0.02, 8 * cost), 0.3))  # a costly check would starve what it waits for
    return result


def _environment(env):
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONSAFEPATH")}
    return inherited | (env or {})


class _Logged:
    def _new_log(self, folder):
        self._log = folder / f"{uuid.uuid4().hex[:8]}.log"
        self._log.touch()
        return self._log

    @property
    def output(self):
        return self._log.read_text()

    def finish(self, seconds=120):
        self.wait(seconds)
        return self

    def says(self, pattern, seconds=60):
        def match():
            ended = self.poll() is not None
            found = re.search(pattern, self.output)
            assert found or not ended, self.output
            return found

        return eventually(match, seconds)

    @property
    def url(self):
        return self.says(r"Serving on (http://\S+)/")[1]

    def __exit__(self, *exception):
        self.kill()
        self.wait()
        print(self.output[-4000:])  # shown if the test failed


class Process(_Logged, subprocess.Popen):
    def __init__(self, command, folder, env=None, **options):
        options = {"cwd": folder, "stdin": subprocess.DEVNULL, "start_new_session": True} | options
        with self._new_log(folder).open("w") as log:
            super().__init__(list(map(str, command)), env=_environment(env), stdout=log, stderr=log, **options)


class Forked(_Logged):
    """Like a Process of a Python script, from a `warm.Parent`."""

    def __init__(self, parent, command, folder, env=None):
        self._parent, self.returncode = parent, None
        self.pid = parent.ask((list(map(str, command[1:])), folder, _environment(env), self._new_log(folder)))

    def poll(self):
        if self.returncode is None:
            self.returncode = self._parent.ask(self.pid)
        return self.returncode

    def wait(self, timeout=120):
        eventually(lambda: self.poll() is not None, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self
