"""A real HTTP node on loopback, that a test can make misbehave."""

import json
import socket
from contextlib import suppress

from indexer.demo.node import DemoNode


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
