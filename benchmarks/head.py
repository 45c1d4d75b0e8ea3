"""Times a new block from its `newHeads` notice to the API and to the feed, with every stage on."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import urllib3
from websockets.sync.client import connect
from websockets.sync.server import serve

from benchmarks import harness
from xchain.core.threads import in_background

MODES = ("SQLite", "PostgreSQL", "Celery")
NEW_BLOCKS, BLOCKS_A_SECOND = 150, 10


def set_head(node: str, number: int) -> None:
    urllib3.request("POST", node, json={"id": 1, "method": "replay_setHead", "params": [number]})


@contextmanager
def announcer() -> Iterator[tuple[str, list]]:
    """A node's WebSocket, and its subscribers."""
    sockets = []

    def session(socket) -> None:
        for request in map(json.loads, socket):
            socket.send(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": "0x8a"}))
            if request["method"] == "eth_subscribe":
                sockets.append(socket)

    with serve(session, "127.0.0.1", 0) as heads:
        threading.Thread(target=heads.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{heads.socket.getsockname()[1]}", sockets


def start(stack: ExitStack, options, mode: str, *flags: str) -> str:
    env = stack.enter_context(harness.installation(mode, options.postgres, "head"))
    if mode != "Celery":
        return stack.enter_context(harness.server(env, "run", *flags))[0]
    env |= {"CELERY_BROKER_URL": options.broker, "REDIS_URL": options.redis}
    stack.enter_context(harness.workers(env, 1, 3))
    url, _ = stack.enter_context(harness.server(env, "serve"))
    stack.enter_context(harness.background(env, "listen", *flags))
    return url


def measure(options, node: str, mode: str, backfill: bool) -> tuple[list[float], list[float]]:
    """Milliseconds until the API has each block, and until the feed has sent it."""
    new, announced, delays, fed = range(options.blocks - NEW_BLOCKS, options.blocks), {}, [], {}
    set_head(node, new.start - 1)
    with announcer() as (ws, sockets), ExitStack() as stack:
        url = start(stack, options, mode, "--rpc", node, "--ws", ws, "--from", str(0 if backfill else new.start - 1))

        def has(number: int) -> bool:
            return urllib3.request("GET", f"{url}/api/v1/chains/138/blocks/{number}").status == 200

        def mine() -> None:
            for number in new:
                set_head(node, number)
                announced[number] = time.perf_counter()
                notice = {"subscription": "0x8a", "result": {"number": hex(number)}}
                sockets[-1].send(json.dumps({"jsonrpc": "2.0", "method": "eth_subscription", "params": notice}))
                time.sleep(
                    max(announced[new.start] + (number - new.start + 1) / BLOCKS_A_SECOND - time.perf_counter(), 0)
                )

        def listen() -> None:
            while new[-1] not in fed:
                if (message := json.loads(feed.recv()))["type"] == "block":
                    fed[message["data"]["number"]] = time.perf_counter()

        harness.until(lambda: sockets and has(new.start - 1))
        feed = stack.enter_context(connect(f"ws{url[4:]}/api/v1/chains/138/feed/blocks"))
        feed.recv()
        mining, listening = in_background(mine), in_background(listen)
        for number in new:
            harness.until(lambda: number in announced and has(number))
            delays.append(1000 * (time.perf_counter() - announced[number]))
            if backfill and number % 10 == 0 and has(new.start - 2):
                break  # history has arrived
        mining.result()
        listening.result()
        sockets[-1].close()
    return delays, [1000 * (fed[number] - announced[number]) for number in new[: len(delays)]]


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=MODES, action="append")
    options = parser.parse_args()
    harness.compile_xchain()
    with harness.replay_node(harness.make_chain(options.blocks, options.seed, "--calls")) as node:
        print(
            "| Milliseconds, median / p95 | Meanwhile | REST | Feed | Blocks timed |\n| --- | --- | --: | --: | --: |"
        )
        for mode in options.only or MODES:
            for meanwhile in ("", "A backfill"):
                rounds = [measure(options, node, mode, bool(meanwhile)) for _ in range(options.rounds)]
                both = [[delay for own in column for delay in own] for column in zip(*rounds, strict=True)]
                cells = " | ".join(harness.spread(delays, 95, 0) for delays in both)
                print(f"| {mode} | {meanwhile} | {cells} | {len(both[0])} |", flush=True)


if __name__ == "__main__":
    main()
