"""A real HTTP node on loopback, that a test can make misbehave."""

import json
import socket
from collections import Counter
from contextlib import suppress

from indexer.demo.node import DemoNode, Refusal


class ScriptedNode(DemoNode):
    def __init__(self, chain, port=0):
        self.requests = []
        self.edit = lambda method, params, result: result  # may raise Refusal
        self.intercept = lambda request: None  # may return (status, body), or raise to drop the connection
        self._sockets = []
        super().__init__(chain, port)

    def respond(self, body):
        self.requests.append(request := json.loads(body))
        status, reply = self.intercept(request) or super().respond(body)
        return status, reply if isinstance(reply, bytes) else json.dumps(reply).encode()

    def result(self, method, params):
        return self.edit(method, params, super().result(method, params))

    def on(self, method, number, change):
        """Pass the answer to `method` for that block through `change`, which edits or replaces it."""
        earlier = self.edit

        def edit(name, params, result):
            result = earlier(name, params, result)
            whole_block = name != "eth_getBlockByNumber" or params[1]
            return change(result) if name == method and params[0] == hex(number) and whole_block else result

        self.edit = edit

    def behave(self):
        self.edit, self.intercept = lambda method, params, result: result, lambda request: None

    def calls(self, method):
        batches = [request if isinstance(request, list) else [request] for request in self.requests]
        return [call["params"] for batch in batches for call in batch if call["method"] == method]

    def reorg(self, depth, length):
        with self.lock:
            self.chain.reorg(depth, length)

    def mine(self, count=1):
        self.reorg(0, count)

    def hashes(self):
        return [self.chain.entry(number)["block"]["hash"] for number in range(self.chain.head + 1)]

    def busy_block(self, start=5):
        """The first block from `start` with several transactions and logs."""
        for number in range(start, self.chain.head):
            if sum(bool(receipt["logs"]) for receipt in self.chain.entry(number)["receipts"]) > 1:
                return number
        raise LookupError

    def process_request(self, request, client_address):
        self._sockets.append(request)
        super().process_request(request, client_address)

    def stop(self):
        self.shutdown()
        self.server_close()
        for open_socket in self._sockets:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *exception):
        self.stop()


class Recorded:
    """Fixed {"block", "receipts"} entries, in place of a demo chain."""

    def __init__(self, entries, chain_id=138):
        self.chain_id = chain_id
        self._entries = {int(entry["block"]["number"], 16): json.dumps(entry) for entry in entries}
        self._numbers = {
            item["hash"]: int(entry["block"]["number"], 16)
            for entry in entries
            for item in (entry["block"], *entry["block"]["transactions"])
        }
        self.head, self.worlds = max(self._entries), {}

    def entry(self, number):
        return json.loads(self._entries.get(number, "null"))

    def number_of(self, hash):
        return self._numbers.get(hash, -1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def misbehave(node, dice):
    slips = Counter()

    def intercept(request):
        fault = dice.randrange(60)
        if fault == 0:
            raise ConnectionError
        if isinstance(request, list):
            if len(request) > 20:
                return 200, {"id": None, "error": {"code": -32005, "message": "batch too large"}}
            if fault < 12:
                answers = [node.answer(call) for call in request]
                return 200, dice.sample(answers, len(answers) - fault % 2)
        return {1: (429, b""), 2: (502, b"<html>"), 3: (200, json.dumps(node.answer(request)).encode()[:-9])}.get(fault)

    def edit(method, params, result):
        fault = dice.randrange(150)
        if fault < 5 and method.startswith(("debug_", "eth_call")):
            slips[question := repr((method, params))] += 1
            if slips[question] > 1:
                return result  # a trace or a call that keeps failing is rightly given up on
        if fault == 0:
            raise Refusal(-32603, "internal error")
        if fault == 1 and method != "eth_chainId":
            return None
        if method.startswith("debug_") and result:
            return {2: result[1:], 3: [{"error": "execution timeout"}, *result[1:]]}.get(fault, result)
        if method == "eth_getBlockReceipts" and result:
            return {2: [], 3: result[1:], 4: [receipt | {"logs": []} for receipt in result]}.get(fault, result)
        if method == "eth_getBlockByNumber" and result and params[1]:
            return {2: result | {"gasUsed": "0x7"}, 3: result | {"transactions": []}}.get(fault, result)
        return result

    node.intercept, node.edit = intercept, edit
