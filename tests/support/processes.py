"""Runs xchain as users do: in this process for speed, or as a process of its own."""

import io
import os
import re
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
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


class Process(subprocess.Popen):
    def __init__(self, command, folder, env=None, **options):
        self._log = folder / f"{uuid.uuid4().hex[:8]}.log"
        inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONSAFEPATH")}
        options = {"cwd": folder, "stdin": subprocess.DEVNULL, "start_new_session": True} | options
        with self._log.open("w") as log:
            super().__init__(list(map(str, command)), env=inherited | (env or {}), stdout=log, stderr=log, **options)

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
