"""Recorded chain data and the tools that come with it, read where they are."""

import gzip
import json
import sys

import pytest

from tests.support.processes import ROOT

SHARED = ROOT.parent / "shared"

CHAINS = {
    "mainnet": (1, "ethereum"),
    "arbitrum": (42161, "arbitrum"),
    "base-goerli": (84531, "op-stack"),
    "besu-clique": (4, "clique"),
    "besu-ibft2": (2018, "ibft2"),
    "bsc": (56, "ethereum"),
    "cronos": (25, "ethereum"),
    "optimism": (10, "op-stack"),
    "polygon": (137, "polygon"),
    "tempo": (4217, "ethereum"),
    "testchain": (3503995874084926, "ethereum"),
}
DO_NOT_RECOMPUTE = {"mainnet-17173049", "mainnet-17173050", "cronos-11446765", "tempo-17708868"}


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
