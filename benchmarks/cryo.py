"""The peer: cryo 0.3.2, which writes blocks, transactions and logs to Parquet and checks nothing.

As a program, it is the replay node with the `eth_getLogs` that cryo needs.
"""

import json
import runpy
import tempfile
from pathlib import Path

from pyarrow import parquet

from benchmarks import harness

DATASETS = ("blocks", "transactions", "logs")
_FREEZE = f"""
import sys, cryo
node, blocks, folder = sys.argv[1:]
cryo.freeze({list(DATASETS)}, rpc=node, blocks=["0:" + blocks], output_dir=folder, chunk_size=50, verbose=False)
"""


def run(node: str, blocks: int) -> tuple[harness.Run, list[int]]:
    """With the number of rows in each dataset."""
    python = harness.peer_python("cryo", "3.11", "cryo==0.3.2")
    with tempfile.TemporaryDirectory(dir=harness.CACHE) as folder:
        result = harness.timed(python, "-c", _FREEZE, node, str(blocks), folder)
        files = [list(Path(folder).glob(f"*__{name}__*.parquet")) for name in DATASETS]
        result.disk_bytes = sum(file.stat().st_size for own in files for file in own)
        return result, [sum(parquet.read_metadata(file).num_rows for file in own) for own in files]


def serve() -> None:
    tool = runpy.run_path(str(harness.TOOLS / "replay_node.py"))
    node, logs = tool["Node"], {}
    start, answer = node.__init__, node.result

    def __init__(self, options) -> None:
        start(self, options)
        for number, parts in self.blocks.by_number.items():
            logs[number] = b",".join(tool["encode"](log) for r in json.loads(parts["receipts"]) for log in r["logs"])

    def result(self, method: str, params: list) -> bytes:
        if method != "eth_getLogs":
            return answer(self, method, params)
        numbers = range(int(params[0]["fromBlock"], 16), int(params[0]["toBlock"], 16) + 1)
        return b"[" + b",".join(filter(None, map(logs.get, numbers))) + b"]"

    node.__init__, node.result = __init__, result
    tool["main"]()


if __name__ == "__main__":
    serve()
