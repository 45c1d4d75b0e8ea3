"""Recorded chain data and the tools that come with it, read where they are."""

import gzip
import json
import sys

import pytest

from tests.support.processes import ROOT

SHARED = ROOT.parent / "shared"


def path(relative):
    if not SHARED.is_dir():
        pytest.skip("needs the recorded data in ../shared")
    return SHARED / relative


def read(relative):
    data = path(relative).read_bytes()
    return json.loads(gzip.decompress(data) if str(relative).endswith(".gz") else data)


def block(name):
    return {part: read(f"evm/blocks/{name}/{part}.json.gz") for part in ("block", "receipts")}


def block_names(pattern="*"):
    return sorted(folder.name for folder in path("evm/blocks").glob(pattern))


def replay(spawn, *arguments):
    return spawn(sys.executable, path("tools/replay_node.py"), *arguments).says(r"http://\S+\n")[0].strip()


def make_chain(spawn, out, *options):
    made = spawn(sys.executable, path("tools/make_chain.py"), out, *options).finish()
    assert made.returncode == 0, made.output
    return out
