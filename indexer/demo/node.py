"""Serves the demo chain over JSON-RPC, on loopback."""

import json
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from indexer.demo.chain import BLOCK_SECONDS, DemoChain, Json
from indexer.demo.world import World

_HISTORY = 300  # blocks, mined at the start
_BLOCKS_BETWEEN_REORGS = 10


class Refusal(Exception):
    """Becomes a JSON-RPC error. Takes its code and its message."""


class DemoNode(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, chain: DemoChain, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.chain, self.lock = chain, threading.RLock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def respond(self, body: bytes) -> tuple[int, bytes]:
        try:
            request = json.loads(body)
        except ValueError:
            request = None
        reply = list(map(self.answer, request)) if isinstance(request, list) else self.answer(request)
        return 200, json.dumps(reply).encode()

    def answer(self, request: Any) -> Json:
        envelope = {"jsonrpc": "2.0", "id": request.get("id") if isinstance(request, dict) else None}
        try:
            with self.lock:
                return envelope | {"result": self.result(request["method"], request.get("params", []))}
        except Refusal as refusal:
            return envelope | {"error": {"code": refusal.args[0], "message": refusal.args[1]}}
        except (TypeError, LookupError, ValueError, AttributeError):
            return envelope | {"error": {"code": -32602, "message": "invalid request"}}

    def result(self, method: str, params: list[Any]) -> Any:
        match method:
            case "eth_chainId":
                return hex(self.chain.chain_id)
            case "net_version":
                return str(self.chain.chain_id)
            case "web3_clientVersion":
                return "xchain-demo"
            case "eth_blockNumber":
                return hex(self.chain.head)
            case "eth_getBlockByNumber" | "eth_getBlockByHash":
                if (block := self._entry(params[0]).get("block")) and not params[1]:
                    return block | {"transactions": [tx["hash"] for tx in block["transactions"]]}
                return block
            case "eth_getBlockReceipts":
                return self._entry(params[0]).get("receipts")
            case "debug_traceBlockByNumber" | "debug_traceBlockByHash":
                return self._entry(params[0]).get("calls")
            case "eth_getTransactionReceipt":
                receipts = self._entry(params[0]).get("receipts", [])
                return next((r for r in receipts if r["transactionHash"] == params[0].lower()), None)
            case "eth_getTransactionByHash":
                transactions = self._entry(params[0]).get("block", {}).get("transactions", [])
                return next((tx for tx in transactions if tx["hash"] == params[0].lower()), None)
            case "eth_getBalance":
                return hex(self._world(params[1]).ether[bytes.fromhex(params[0][2:])])
            case "eth_getTransactionCount":
                return hex(self._world(params[1]).nonces[bytes.fromhex(params[0][2:])])
            case "eth_getCode":
                return "0x" + self._world(params[1]).code(bytes.fromhex(params[0][2:])).hex()
            case "eth_call":
                return self._view(params[0], params[1] if params[1:] else "latest")
        raise Refusal(-32601, f"the method {method} does not exist")

    def _number(self, tag: Any) -> int:
        if isinstance(tag, dict):
            tag = tag.get("blockHash") or tag["blockNumber"]
        named = {"latest": self.chain.head, "pending": self.chain.head, "earliest": 0}
        return named[tag] if tag in named else self.chain.number_of(tag) if len(tag) == 66 else int(tag, 16)

    def _entry(self, tag: Any) -> Json:
        return self.chain.entry(self._number(tag)) or {}

    def _world(self, tag: Any) -> World:
        if not (world := self.chain.worlds.get(self._number(tag))):
            raise Refusal(-32000, "historical state is not available")
        return world

    def _view(self, call: Json, tag: Any) -> str:
        world = self._world(tag)
        answer = world.view(bytes.fromhex(call["to"][2:]), bytes.fromhex((call.get("data") or call["input"])[2:]))
        if answer is None:
            raise Refusal(3, "execution reverted")
        return "0x" + answer.hex()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that goes away is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: DemoNode

    def do_POST(self) -> None:
        status, body = self.server.respond(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def start_demo() -> DemoNode:
    """A node with some history, that goes on mining and now and then reorganises."""
    chain = DemoChain(random.getrandbits(32), int(time.time()) - _HISTORY * BLOCK_SECONDS)
    chain.mine(_HISTORY)
    node = DemoNode(chain)

    def mine() -> None:
        while True:
            time.sleep(BLOCK_SECONDS)
            depth = random.randint(2, 4) if chain.head % _BLOCKS_BETWEEN_REORGS == 4 else 0
            with node.lock:
                chain.reorg(depth, depth + 1)

    threading.Thread(target=mine, daemon=True).start()
    return node
