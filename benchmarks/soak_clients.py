"""The soak's clients: some check what they are told, and some hang up or stall."""

import http.client
import json
import random
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from benchmarks.soak_system import EVM, LEDGER, Member, System
from indexer.demo.world import ACCOUNTS, COIN

_REST, _PAGES, _ETHERSCAN = "/api/v1/chains/138", "/chains/138", "/v2/api?chainid=138&module="
_PATHS = [
    *(f"{_REST}/{path}" for path in (
        "blocks/{number}", "transactions/{tx}", "transactions/{tx}/trace", "logs?address={token}", "statistics",
        "token-transfers?address={account}", "addresses/{account}/history", "addresses/{account}/balance",
        "tokens/{token}/holders", "search?q=demo", "internal-transactions",
    )),
    *(_ETHERSCAN + query for query in (
        "account&action=txlist&address={account}&page=1&offset=50", "logs&action=getLogs&fromBlock={number}",
        "account&action=tokentx&address={account}&page=1&offset=50", "proxy&action=eth_blockNumber",
    )),
    *(_PAGES + path for path in ("", "/block/{number}", "/tx/{tx}", "/address/{account}", "/token/{token}")),
    "/health", "/metrics", "/status",
]  # fmt: skip
_DOWNLOADS = [f"/snapshot/{LEDGER}", f"/snapshot/{EVM}/since/0", f"{_REST}/transactions?limit=1000"]
_SOCKETS = [f"{_REST}/feed/logs", f"{_REST}/feed/token-transfers", f"/subscribe/{EVM}", f"/subscribe/{LEDGER}"]
_UPGRADE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)
_AWAY = (OSError, http.client.HTTPException, WebSocketException)
_PAUSE = 0.25


class Load(ExitStack):
    """For one round. Leaving it ends every client."""

    def __init__(self, system: System, counts: Counter[str], wrong: list[str]) -> None:
        super().__init__()
        self._system, self._counts, self._wrong, self._over = system, counts, wrong, threading.Event()
        self._stalled = self.enter_context(ExitStack())
        for member in system.members:
            for client in (self._visit, self._follow):
                dice = random.Random(system.dice.random())
                (thread := threading.Thread(target=self._repeat, args=[client, member, dice], daemon=True)).start()
                self.callback(thread.join)
        self.callback(self._over.set)

    def _repeat(self, client: Callable[[Member, random.Random], None], member: Member, dice: random.Random) -> None:
        while not self._over.wait(_PAUSE):
            try:
                with suppress(*_AWAY):
                    client(member, dice)
            except Exception as error:
                self._wrong.append(f"{member.name}: {error!r}")

    def _visit(self, member: Member, dice: random.Random) -> None:
        block = dice.choice(list(self._system.mined.values())[-100:])
        tx = dice.choice(block["transactions"] or [block])["hash"]
        path = dice.choice(_PATHS).format(
            number=int(block["number"], 16), tx=tx, account=f"0x{dice.choice(ACCOUNTS).hex()}", token=f"0x{COIN.hex()}"
        )
        if (kind := dice.random()) < 0.25:
            self._misbehave(member, dice, dice.choice([path, *_DOWNLOADS, *_SOCKETS]))
        elif kind < 0.8:
            self._get(member, path)
        elif body := self._get(member, f"{_REST}/blocks?limit=20"):
            for row in json.loads(body)["results"]:
                self._check(row)

    def _get(self, member: Member, path: str) -> bytes | None:
        link = http.client.HTTPConnection("127.0.0.1", member.port, timeout=20)
        try:
            link.request("GET", path, headers={"accept": "text/html" if path.startswith(_PAGES) else "*/*"})
            body = (reply := link.getresponse()).read()
        finally:
            link.close()
        self._counts["requests"] += 1
        self._counts["answered 200"] += reply.status == 200
        assert reply.status in (200, 404, 409, 502, 503, 504), f"{path} gave {reply.status}: {body[:200]}"
        return body if reply.status == 200 else None

    def _check(self, row: dict) -> None:
        with self._system.node.lock:
            block = self._system.mined.get(row["hash"])
        truth = block and (int(block["number"], 16), block["parentHash"], len(block["transactions"]))
        assert (row["number"], row["parent_hash"], row["transaction_count"]) == truth, f"a wrong block {row}"

    def _misbehave(self, member: Member, dice: random.Random, path: str) -> None:
        request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{_UPGRADE * (path in _SOCKETS)}\r\n".encode()
        with ExitStack() as held:
            link = held.enter_context(socket.socket())
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", dice.random() < 0.5, 0))  # a reset
            link.settimeout(5)
            link.connect(("127.0.0.1", member.port))
            link.sendall(request[: dice.choice((20, None, None, None))])
            if stalls := dice.random() < 0.3:
                self._stalled.push(held.pop_all())
            else:
                time.sleep(dice.choice((0, 0.005, 0.05, 0.3)))
        self._counts["clients that stalled" if stalls else "clients that hung up"] += 1

    def _follow(self, member: Member, _: random.Random) -> None:
        """The feed's blocks must be real, and form a chain once its reorgs are applied."""
        with connect(f"ws://127.0.0.1:{member.port}{_REST}/feed/blocks", proxy=None, close_timeout=1) as feed:
            hashes, due = {}, None
            while not self._over.is_set():
                with suppress(TimeoutError):
                    match event := json.loads(feed.recv(0.5)):
                        case {"type": "subscribed"}:
                            due = event["next_block"]
                            hashes = {due - 1: event["parent_hash"]} if event["parent_hash"] else {}
                        case {"type": "reorg", "first_block": due}:
                            hashes = {number: hash for number, hash in hashes.items() if number < due}
                        case {"type": "gap"}:
                            due = event["last_block"] + 1
                        case {"type": "block", "data": row}:
                            self._check(row)
                            assert row["number"] == due, f"the feed sent block {row['number']} for {due}"
                            assert hashes.get(due - 1) in (None, row["parent_hash"]), f"the feed hid a reorg at {due}"
                            hashes[due], due = row["hash"], due + 1
                            self._counts["blocks from the feed"] += 1
