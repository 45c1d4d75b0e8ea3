"""A real OpenSearch: the one at TEST_SEARCH_URL, or else one started from .cache/opensearch for this process.

`python -m tests.support.opensearch COMMAND...` starts one, and runs the command with TEST_SEARCH_URL set.
"""

import atexit
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from socket import create_server

import urllib3

INSTALLED = (Path(__file__).resolve().parents[2] / ".cache" / "opensearch").resolve()
_HOME = "libexec/opensearch"
_SETTINGS = """
discovery.type: single-node
network.host: 127.0.0.1
cluster.routing.allocation.disk.threshold_enabled: false
indices.breaker.total.use_real_memory: false
"""
_JVM = "-Xms256m\n-Xmx256m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n"


def _start():
    """Returns its URL and its process at once. It ends with this process."""
    installed, folder = INSTALLED, Path(tempfile.mkdtemp(prefix="xchain-opensearch-"))
    home = installed / _HOME
    with create_server(("127.0.0.1", 0)) as http, create_server(("127.0.0.1", 0)) as transport:
        port, other = http.getsockname()[1], transport.getsockname()[1]
    (home / "plugins").mkdir(exist_ok=True)  # the package lacks it
    config = Path(shutil.copytree(home / "config", folder / "config"))
    places = f"http.port: {port}\ntransport.port: {other}\npath.data: {folder}/data\npath.logs: {folder}/logs\n"
    (config / "opensearch.yml").write_text(_SETTINGS + places)
    shipped = (config / "jvm.options").read_text().splitlines(keepends=True)
    kept = [line for line in shipped if not any(word in line for word in ("-Xm", "G1", "Xlog", "logs/", "HeapDump"))]
    (config / "jvm.options").write_text("".join(kept) + _JVM)
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    for path in (folder, *folder.rglob("*")) if user else ():
        shutil.chown(path, user)
    if user and not all(parent.stat().st_mode & stat.S_IXOTH for parent in installed.parents):
        installed = shutil.copytree(installed, folder / "installed", symlinks=True)  # to where that user can read it
    env = {
        "PATH": os.environ["PATH"],
        "OPENSEARCH_JAVA_HOME": str(installed / "lib" / "jvm"),
        "OPENSEARCH_PATH_CONF": str(config),
        "OPENSEARCH_TMPDIR": str(folder),
    }
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            [installed / _HOME / "bin" / "opensearch"], cwd=folder, env=env, user=user, stdout=output, stderr=output
        )
    process.output = folder / "output"
    atexit.register(lambda: (process.kill(), process.wait(), shutil.rmtree(folder)))
    return f"http://127.0.0.1:{port}", process


@cache
def _running():
    url, process = (given, None) if (given := os.environ.get("TEST_SEARCH_URL")) else _start()
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline and not (process and process.poll() is not None):
        with suppress(urllib3.exceptions.HTTPError):
            if urllib3.request("GET", f"{url}/_cluster/health?wait_for_status=yellow", retries=False).status == 200:
                return url, None
        time.sleep(0.2)
    return None, process.output.read_text()[-2000:] if process else f"nothing answers at {url}"


def url():
    import pytest

    if not (os.environ.get("TEST_SEARCH_URL") or INSTALLED.exists()):
        pytest.skip("needs OpenSearch: TEST_SEARCH_URL, or conda-forge's package in .cache/opensearch")
    found, problem = _running()
    assert found, problem
    return found


def ask(method, path, body=None):
    reply = urllib3.request(method, url() + path, json=body, timeout=60)
    assert reply.status == 200, reply.data
    return reply.json()


def documents(index):
    """All that it holds, by id, without what counts reorgs."""
    ask("POST", f"/{index}/_refresh")
    hits = ask("POST", f"/{index}/_search", {"size": 10_000, "_source": {"excludes": ["generation"]}})["hits"]["hits"]
    return {hit["_id"]: hit["_source"] for hit in hits}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it is stopped then too
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"TEST_SEARCH_URL": _start()[0]}))
