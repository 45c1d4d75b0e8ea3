"""Times a new block from its `newHeads` notice to the API, while `run` fills history with every stage on."""

import json
import statistics
import subprocess
import threading
import time
import urllib.request

from websockets.sync.server import serve

from benchmarks import harness
from benchmarks.serving import Client

NEW_BLOCKS = 100


def set_head(node: str, number: int) -> None:
    urllib.request.urlopen(node, json.dumps({"id": 1, "method": "replay_setHead", "params": [number]}).encode()).close()


def measure(node: str, database: str, blocks: int) -> list[float]:
    sockets, subscribed, delays = [], threading.Event(), []

    def session(socket) -> None:
        for request in map(json.loads, socket):
            socket.send(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": "0x8a"}))
            if request["method"] == "eth_subscribe":
                sockets.append(socket)
                subscribed.set()

    set_head(node, blocks - NEW_BLOCKS - 1)
    with serve(session, "127.0.0.1", 0) as heads, harness.environment(database) as env:
        threading.Thread(target=heads.serve_forever, daemon=True).start()
        command = [*harness.XCHAIN, "run", "--rpc", node, "--ws", f"ws://127.0.0.1:{heads.socket.getsockname()[1]}"]
        with harness.started(
            *command, "--port=0", env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            client = Client(server.stdout.readline().split()[-1])
            subscribed.wait()
            for number in range(blocks - NEW_BLOCKS, blocks):
                if client.has(f"blocks/{blocks - NEW_BLOCKS - 2}"):
                    break  # history has arrived
                set_head(node, number)
                notice = {"subscription": "0x8a", "result": {"number": hex(number)}}
                begun = time.perf_counter()
                sockets[-1].send(json.dumps({"jsonrpc": "2.0", "method": "eth_subscription", "params": notice}))
                while not client.has(f"blocks/{number}"):
                    time.sleep(0.01)
                delays.append(1000 * (time.perf_counter() - begun))
                time.sleep(0.2)
            sockets[-1].close()
    return delays


def main() -> None:
    options = harness.arguments(__doc__).parse_args()
    harness.compile_xchain()
    with (
        harness.replay_node(harness.make_chain(options.blocks, options.seed, "--calls")) as node,
        harness.postgres_database(options.postgres, "head") as database,
    ):
        print("| Milliseconds | Median | p95 | Blocks timed |\n| --- | --: | --: | --: |")
        for kind, url in (("SQLite", ""), ("PostgreSQL", database)):
            delays = measure(node, url, options.blocks)
            p95 = statistics.quantiles(delays, n=20, method="inclusive")[-1]
            print(f"| {kind} | {statistics.median(delays):.0f} | {p95:.0f} | {len(delays)} |")


if __name__ == "__main__":
    main()
