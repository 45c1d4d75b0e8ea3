"""Input past each limit of docs/limits.md is refused within a cap on memory and time, and real input is not."""

import gzip
import json
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import chain, repeat

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from indexer.abi import files
from indexer.evm import traces
from indexer.models import Chain
from indexer.node.client import Node
from indexer.node.endpoint import Endpoint
from indexer.node.heads import HeadListener
from indexer.node.identity import Identity
from sync import documents
from sync.client.listener import Listener
from sync.client.peer import Peer
from sync.evm import pages, wire
from sync.mariadb import ddl
from sync.records import Stream
from tests.support import shared
from tests.support.capped import RawServer, refusal
from tests.support.mutation import Mutator, tries
from tests.support.processes import XCHAIN, backfill, eventually
from xchain.core import shapes

MIB = 2**20
STREAM = Stream("indexer", "bitcoin", "regtest")
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED, ZIPPED = OK + b"Transfer-Encoding: chunked\r\n\r\n", OK + b"Content-Encoding: gzip\r\n"


def bomb(start, filling, mebibytes, end=b""):
    """A reply of gzip members, which costs nothing to make."""
    members = [gzip.compress(start), *[gzip.compress(filling * (MIB // len(filling)))] * mebibytes, gzip.compress(end)]
    return lambda: [ZIPPED, b"Content-Length: %d\r\n\r\n" % sum(map(len, members)), *members]


def dripping(start, drop):
    def reply():
        yield start
        while not time.sleep(0.01):
            yield drop

    return reply


def ask_node(url):
    Endpoint(url).exchange({0: ("eth_blockNumber", ())})


def ask_source(url, seconds=60):
    Peer(url, STREAM).get("/status", seconds)


def read_snapshot(url):
    with Peer(url, STREAM).document("/snapshot") as document:
        deque(document.parts, 0)


ROWS = b'{"tables":{"t":['
REPLIES = {
    "a reply past 128 MB": (ask_node, bomb(b'{"result":"', b"0", 4000)),
    "more than 8388608 values": (ask_node, bomb(b'{"error":[', b"[],", 48, b"0]}")),
    "not JSON-RPC": (ask_node, bomb(b'{"result":', b"[", 1)),
    "larger than 64 MiB": (ask_source, lambda: chain([OK, b"\r\n"], repeat(bytes(MIB)))),
    "more than 4194304 values": (ask_source, bomb(b'{"a":[', b"{},", 32, b"0]}")),
    "nested more than 64 deep": (ask_source, bomb(b'{"a":' + b"[" * 64, b" ", 0, b"]" * 64 + b"}")),
    "a row of t is larger than 64 MiB": (read_snapshot, bomb(ROWS + b'{"a":"', b"a", 4000)),
    "a row of more than 1048576 strings": (read_snapshot, bomb(ROWS + b'{"a":', b"[", 4000)),
    "more than 256 KiB of fields": (
        read_snapshot,
        bomb(b"{" + b"".join(b'"%0999d":[],' % n for n in range(999)), b" ", 0),
    ),
    "expands too far": (read_snapshot, bomb(ROWS, b'{"a":1},', 4000)),
    "long run of spaces": (read_snapshot, bomb(ROWS, b" ", 4000)),
}


@pytest.mark.parametrize("cause", REPLIES)
def test_a_reply_that_is_too_large(cause):
    ask, reply = REPLIES[cause]
    with RawServer(reply) as server:
        assert cause in refusal(lambda: ask(server.url))


ENDLESS = {
    "headers": dripping(OK + b"Server: ", b"a"),
    "continues": dripping(b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "body": dripping(OK + b"Content-Length: 99999999999999999999\r\n\r\n", b" "),
    "trailers": dripping(CHUNKED + b"0\r\n", b"a: b\r\n"),
    "gzip of nothing": dripping(ZIPPED + b"\r\n", gzip.compress(b"")),
}


@pytest.mark.parametrize("part", ENDLESS)
def test_a_reply_that_never_ends(part, settings):
    settings.RPC_TIMEOUT_SECONDS = 0.1
    with RawServer(ENDLESS[part]) as server:
        assert "did not answer within 0.1 s" in refusal(lambda: ask_node(server.url))
        assert "timed out" in refusal(lambda: ask_source(server.url, 0.1))


def test_a_download_has_its_time_anew_for_each_piece():
    def reply():
        yield OK + b"Content-Length: %d\r\n\r\n" % (12 * MIB)
        for _ in range(12):
            time.sleep(0.2)
            yield bytes(MIB)

    with RawServer(reply) as server:
        assert Peer(server.url, STREAM).get_bytes("/", 12 * MIB, 2) == bytes(12 * MIB)


def test_the_replies_for_one_block_have_a_limit_together(node, settings):
    settings.MAX_REPLY_BYTES, genesis = 10_000, ("0x0", False)
    client = Node(Identity(138, None), [node.url])
    many, few = client.joined("eth_getBlockByNumber", [[genesis] * 5000, [genesis] * 2], "a test")
    assert "MB for one block" in str(many)
    assert [block["hash"] for block in json.loads(bytes(few))] == node.hashes()[:1] * 2
    assert len(node.calls("eth_getBlockByNumber")) < 200


def calls(depth, leaves=1):
    return (
        b'[{"result":'
        + b'{"type":"CALL","calls":[' * depth
        + b",".join([b'{"type":"CALL"}'] * leaves)
        + b"]}" * depth
        + b"}]"
    )


def page(rows):
    return zstandard.compress(wire.encode(wire.Page(1, "1", 0, None, bytes(32), list(map(msgspec.Raw, rows)))), 1)


def array(item, count):
    return b"\xdd" + count.to_bytes(4) + item * count


def read_page(data):
    for row in wire.unpack(data, 1).rows:
        wire.to_frames(row)


FRAME = wire.encode([1, 0, None, None, None, None, None, b"", b"", None, True])
TABLE = "CREATE TABLE t (a int DEFAULT {})".format
INPUTS = {
    "nested more than 1025 deep": lambda: traces.from_call_tracer(calls(1026), [b""]),
    "frames add up to more than 33554432": lambda: traces.from_call_tracer(calls(1000, 34_000), [b""]),
    "depths add up to more than 33554432": lambda: read_page(
        page([wire.encode([[[min(at, 1000), *msgspec.msgpack.decode(FRAME)[1:]] for at in range(35_000)]])])
    ),
    "malformed trace: maximum recursion": lambda: traces.from_call_tracer(calls(10**5), [b""]),
    "expands to more than 256 MiB": lambda: read_page(zstandard.compress(bytes(MIB)) * 4000),
    "length <= 5000": lambda: read_page(page([b"\xc0"] * 5001)),
    "more than 1048576 records": lambda: read_page(page([array(array(FRAME, 10**5), 50)])),
    "length <= 1048576": lambda: read_page(page([array(b"\x90", 50 * MIB)])),
    "has more than 1048576": lambda: read_page(page([wire.encode([0, ["[" + "[]," * 10 * MIB]])])),
    "at most 1000 tables": lambda: ddl.parse_all(dict.fromkeys(map(str, range(1001)), "")),
    "at most 131072 characters": lambda: ddl.parse("t", TABLE("1+" * 2**16)),
    "more than 1048576 characters": lambda: ddl.parse_all({f"t{n}": TABLE("1+" * 9999) for n in range(1000)}),
    "is not a plain table": lambda: ddl.parse("t", TABLE("char(" * 40 + "1" + ")" * 40)),
    "file is larger than 32 MB": lambda: files.read_abi(b" " * (32 * MIB + 1)),
    "file has more than 4194304 values": lambda: files.read_abi(b"[" + b"[]," * 10 * MIB + b"0]"),
    "ABI is larger than 2 MB": lambda: files.read_abi(json.dumps([{"name": "f"}] * 200_000).encode()),
    "nested more than 16 deep": lambda: files.read_signature("f" + "(" * 900),
    "longer than 2000 characters": lambda: files.read_signature("f(" + "bool," * MIB),
}


@pytest.mark.parametrize("cause", INPUTS)
def test_input_past_a_limit(cause, no_collection):
    assert cause in refusal(INPUTS[cause])


def test_a_list_of_signatures_that_is_one_long_line(tmp_path):
    with (tmp_path / "list").open("w+") as file:
        file.truncate(600 * MIB)
        assert "longer than 4000" in refusal(lambda: list(map(files.read_signature_line, list(files.lines_of(file)))))


def test_the_call_that_fails_for_its_depth_has_its_frame(no_collection):
    assert traces.from_call_tracer(calls(1025), [b""])[0][-1].depth == 1025


def test_a_page_of_the_busiest_blocks_is_cut_to_what_a_client_takes(sqlite, spawn, monkeypatch):
    number = 15537394
    backfill(shared.replay(spawn, shared.path(f"evm/blocks/mainnet-{number}")), "--from", number, "--to", number)
    [row] = pages.blocks(indexed := Chain.objects.get(), range(number, number + 1))
    monkeypatch.setitem(pages.PARTS, "blocks", (pages.CORE, lambda *_: [row] * 250))
    rows = wire.unpack(wire.pack(pages.page(indexed, "blocks", number, number)), indexed.chain_id).rows
    assert 16 * MIB <= sum(map(len, rows)) < 16 * MIB + len(rows[0])
    assert sum(map(len, wire.to_block(rows[-1])[0].logs)) == 10_041


def test_a_row_as_large_as_its_column_allows():
    text = '[{",\\' * (16 * MIB // 5)  # a MEDIUMTEXT
    assert documents.decode(documents.encode({"a": text}), "it") == {"a": text}


@given(st.recursive(st.text('a,[{"\\') | st.integers(), lambda v: st.lists(v, min_size=1)))
def test_values_are_counted_outside_strings(value):
    def count(value):
        return sum(1 + count(member) for member in value) if isinstance(value, list) else 0

    text = json.dumps([value]).encode()
    assert shapes.has_more_values(text, count(value))
    assert not shapes.has_more_values(text, count(value) + 1)


@pytest.fixture
def sockets():
    """Serves WebSockets with a handler, and runs a listener against them."""
    stop, servers = threading.Event(), []

    def start(handler, listener):
        def quietly(socket):
            with suppress(ConnectionClosed):
                handler(socket)

        servers.append(server := serve(quietly, "127.0.0.1", 0, close_timeout=0.1))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        threading.Thread(
            target=listener(f"127.0.0.1:{server.socket.getsockname()[1]}").run, args=[stop], daemon=True
        ).start()

    yield start
    stop.set()
    for server in servers:
        server.shutdown()


def test_a_source_that_sends_an_endless_event_is_left_and_heard_again(sockets, settings, monkeypatch, caplog):
    monkeypatch.setattr(settings.SYNC, "reconnect_seconds", 0.01)
    heard, messages = [], iter([repeat(b" " * MIB)])

    def handler(socket):
        socket.send(next(messages, '{"type":"status"}'))
        socket.recv()

    sockets(handler, lambda at: Listener(Peer(f"http://{at}", STREAM), lambda event, _: heard.append(event["type"])))
    eventually(lambda: "status" in heard)
    assert heard == ["up", "down", "up", "status"]
    assert "exceeds limit of 67108864 bytes" in caplog.text


def test_new_heads_outlast_damaged_notices(sockets, no_collection, monkeypatch):
    monkeypatch.setattr("xchain.core.retry.delay", lambda attempt: 0)
    header = shared.block("mainnet-1000000")["block"] | {"transactions": []}
    notice = {"jsonrpc": "2.0", "method": "eth_subscription", "params": {"subscription": "0x1", "result": header}}
    damaged = deque([*(Mutator(notice).json(rng)[0] for rng in tries(15)), b"[" * 500_000, b" " * 2 * MIB])
    woken = threading.Event()

    def handler(socket):
        for _ in ("eth_chainId", "eth_subscribe"):
            socket.send(json.dumps({"jsonrpc": "2.0", "id": json.loads(socket.recv())["id"], "result": "0x1"}))
        while damaged:
            socket.send(damaged.popleft())
            with suppress(TimeoutError):
                socket.recv(0.02)
        while not time.sleep(0.02):
            socket.send(json.dumps(notice))

    def wake():
        wakes.append(len(damaged))
        if wakes[-5:] == [0] * 5:
            woken.set()

    wakes = []
    sockets(handler, lambda at: HeadListener(f"ws://{at}", lambda chain_id: wake))
    assert woken.wait(120 + len(damaged))


def test_what_subscribers_send_harms_no_one(sqlite, node, spawn):
    backfill(node)
    server = spawn(*XCHAIN, "serve", "--port", 0, env=sqlite.env)
    base, mutator = server.url.replace("http", "ws"), Mutator({"type": "heartbeat", "appliedBlock": 7})
    for path in ("/subscribe/evm/138/main", "/api/v1/chains/138/feed/blocks"):
        with eventually(lambda path=path: opened(base + path)) as socket:
            for rng in tries(100):
                if len(message := mutator.json(rng)[0]) <= 2**16:
                    socket.send(message.decode(errors="replace") if rng.random() < 0.9 else message)
            assert socket.ping().wait(60)
            with pytest.raises(ConnectionClosed):
                socket.send(" " * (2**16 + 1)) or deque(iter(lambda: socket.recv(60), None), 0)
    assert "Traceback" not in server.output


def opened(url):
    with suppress(Exception):  # the stream starts a moment after the server
        return connect(url)
