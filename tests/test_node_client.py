"""The limits, outages and odd replies of real nodes."""

import base64
import gzip
import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.core.management import CommandError

from indexer.demo.chain import DemoChain
from indexer.demo.node import Refusal
from tests.support.databases import contents
from tests.support.nodes import free_port
from tests.support.processes import backfill, command
from xchain.core import retry

pytestmark = pytest.mark.usefixtures("sqlite")

ALONE = ("--workers", 1)  # in this process, where the log can be read


def error(code, message, id=None):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


def is_batch(request, longer_than=1):
    return isinstance(request, list) and len(request) > longer_than


@pytest.mark.parametrize(
    "refusal",
    [
        pytest.param(lambda n, r: (200, error(-32005, "Number of requests exceeds max batch size")), id="Besu"),
        pytest.param(lambda n, r: (200, [error(-32600, "batch too large", r[0]["id"])]), id="Geth"),
        pytest.param(lambda n, r: (200, error(-32000, "batch limit 100 exceeded")), id="Erigon"),
        pytest.param(lambda n, r: (408, error(-32603, "Timeout expired")), id="Besu, too slow"),
        pytest.param(lambda n, r: (413, b"<h1>Too large</h1>"), id="a proxy"),
        pytest.param(lambda n, r: (200, list(map(n.answer, r[2::-1]))), id="some answers, reversed"),
        pytest.param(
            lambda n, r: (200, [*map(n.answer, r[:3]), *(error(-32003, "response too large", c["id"]) for c in r[3:])]),
            id="Geth, cut short",
        ),
    ],
)
def test_batches_shrink_to_what_the_node_takes(node, api, refusal, caplog):
    node.intercept = lambda request: is_batch(request, 3) and refusal(node, request)
    backfill(node, *ALONE)
    assert api.hashes() == node.hashes()
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def test_a_node_without_batches(node, api):
    node.intercept = lambda request: isinstance(request, list) and (200, error(-32600, "Invalid request"))
    backfill(node, *ALONE)
    assert api.hashes() == node.hashes()


def test_batches_grow_up_to_the_batch_size(new_node):
    node = new_node(300)
    backfill(node, *ALONE, "--batch-size", 25)
    assert max(len(request) for request in node.requests if is_batch(request)) == 25


@pytest.mark.parametrize(
    "reply",
    [
        (429, b"slow down"),
        (200, error(429, "exceeded its compute units per second capacity")),
        (200, error(-32005, "daily request count exceeded, request rate limited")),
        (200, error(-32007, "100/second request limit reached")),
    ],
)
def test_being_told_to_slow_down_repeats_the_same_batch(node, api, reply):
    replies = [reply] * 5
    node.intercept = lambda request: is_batch(request) and replies and replies.pop()
    backfill(node, *ALONE)
    batches = [request for request in node.requests if is_batch(request)]
    assert batches[:6] == [batches[0]] * 6
    assert api.hashes() == node.hashes()


@pytest.mark.parametrize("code", [-32601, -32604, -32600, -32001, -32004])
def test_receipts_are_fetched_one_by_one_where_the_method_is_off(node, new_database, code):
    backfill(node, *ALONE)
    expected = contents()

    def edit(method, params, result):
        if method == "eth_getBlockReceipts":
            raise Refusal(code, "no")
        return result

    node.edit = edit
    new_database()
    backfill(node, *ALONE)
    assert contents() == expected


def test_retries_start_at_a_second_and_double_to_five_minutes(settings):
    settings.RETRY_SECONDS = 1
    for failures, middle in enumerate([1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300], 1):
        waits = [retry.delay(failures) for _ in range(300)]
        assert 0.8 * middle <= min(waits) < 0.9 * middle < 1.1 * middle < max(waits) <= 1.2 * middle


def test_an_outage_ends_a_backfill_after_ten_tries_and_loses_nothing(node, api, caplog):
    def intercept(request):
        if node.calls("eth_getBlockByNumber").count(["0x8", True]):
            return 502, b"<html>Bad gateway</html>"
        return None

    node.intercept = intercept
    with pytest.raises(CommandError, match=r"chain 138 blocks 8-\d+: .* not JSON-RPC \(HTTP 502\): <html>Bad"):
        backfill(node, *ALONE)
    assert "try 9 of 10" in caplog.text
    assert api.hashes() == node.hashes()[:8]


def test_an_unreachable_node_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(CommandError, match=f"cannot reach {url}: .*refused"):
        backfill(url)


def test_one_block_whose_reply_is_not_json_is_parked_alone(node, api):
    node.intercept = lambda request: '["0x9", true]' in json.dumps(request) and (200, b'[{"jsonrpc": "2.0", "res')
    with pytest.raises(CommandError, match=r"chain 138: block 9 not indexed.*not JSON-RPC"):
        backfill(node, *ALONE)
    assert api.chain()["ranges"] == [[0, 8], [10, 40]]


def test_a_reply_past_the_limit_is_refused(node, api, settings):
    settings.MAX_REPLY_BYTES = 2**18
    node.on("eth_getBlockByNumber", 9, lambda block: block | {"padding": "0" * 2**19})
    with pytest.raises(CommandError, match=r"block 9 not indexed.*past 0.25 MB \(XCHAIN_MAX_REPLY_MB\)"):
        backfill(node)
    assert api.chain()["ranges"] == [[0, 8], [10, 40]]


def test_a_node_that_hangs_is_given_up_on(node, api, settings):
    settings.RPC_TIMEOUT_SECONDS, hangs = 1, [1.5]
    node.intercept = lambda request: is_batch(request) and hangs and time.sleep(hangs.pop())
    backfill(node, *ALONE)
    batches = [len(request) for request in node.requests if is_batch(request)]
    assert batches[1] < batches[0]
    assert api.hashes() == node.hashes()


def test_failover_at_the_start_and_half_way(new_node, api):
    first, second = new_node(), new_node()
    first.intercept = lambda request: len(first.requests) > 12 and (503, b"")
    backfill(f"http://127.0.0.1:{free_port()}", "--rpc", first.url, "--rpc", second.url, *ALONE)
    assert first.calls("eth_getBlockReceipts")
    assert second.calls("eth_getBlockReceipts")
    assert api.hashes() == first.hashes()


def test_a_block_that_one_node_garbles_comes_from_the_other(new_node, api):
    first, second = new_node(), new_node()
    first.on("eth_getBlockByNumber", 9, lambda block: block | {"gasUsed": "0x1"})
    backfill(first, "--rpc", second.url)
    assert api.hashes() == first.hashes()


def test_the_rate_limit_holds_across_workers(new_node):
    node, rate, arrivals = new_node(120), 150, []
    node.intercept = lambda request: arrivals.extend([time.monotonic()] * (len(request) if is_batch(request) else 0))
    backfill(node, "--rate-limit", rate, "--workers", 3)
    assert len(arrivals) > 150
    # Delays only lengthen this, except that of the first request.
    assert arrivals[-1] - arrivals[0] >= 0.75 * len(arrivals) / rate


@pytest.mark.parametrize(
    ("other", "cause"), [({"chain_id": 5}, "now serves chain 5"), ({"seed": 2}, "serves another genesis")]
)
def test_a_url_that_serves_another_chain_on_the_next_start(node, other, cause):
    backfill(node, "--to", 10)
    before = contents()
    node.chain = DemoChain(**{"seed": 1} | other)
    node.mine(30)
    with pytest.raises(CommandError, match=f"chain 138: {node.url} {cause}"):
        backfill(node)
    assert contents() == before


@pytest.mark.parametrize("first", [0, 20])
@pytest.mark.parametrize("after", [0, 1])
def test_a_url_that_changes_chain_during_a_backfill(node, new_node, api, first, after):
    ours, other = node.hashes(), new_node(seed=2).chain

    def intercept(request):
        if sum("eth_getBlockByNumber" in json.dumps(r) for r in node.requests if is_batch(r)) > after:
            node.chain = other

    node.intercept = intercept
    with pytest.raises(CommandError, match=r"chain 138 block.*serves another genesis"):
        backfill(node, *ALONE, "--from", first)
    assert api.hashes() == ours[first : first + 8 * after]


def test_the_ways_on_that_the_messages_name(node, api):
    backfill(node, "--to", 10)
    node.chain = DemoChain(seed=2)
    command("rollback", "--chain", 138, "--to", -1, "--yes")
    backfill(node)
    assert api.hashes() == node.hashes()

    node.chain = DemoChain(chain_id=5)
    backfill(node, "--chain", 5)
    assert [chain["chain_id"] for chain in api.get("/health")["chains"]] == [138, 5]


@pytest.mark.parametrize("expired", [False, True])
def test_a_node_without_old_blocks(node, api, expired):
    def edit(method, params, result):
        if method == "eth_getBlockByNumber" and int(result["number"], 16) < 13:
            if expired:
                raise Refusal(4444, "pruned history unavailable")
            return None
        return result

    node.edit = edit
    assert "blocks 13-40 indexed" in backfill(node)
    with pytest.raises(CommandError, match="blocks 11-12 not indexed"):
        backfill(node, "--from", 11)


class Gateway(BaseHTTPRequestHandler):
    """A provider's front door: it compresses, and when it refuses it repeats all that it was sent."""

    def do_POST(self):
        body, seen = (
            self.rfile.read(int(self.headers["Content-Length"])),
            f"{self.path} {self.headers['Authorization']}",
        )
        self.server.seen.add(seen)
        status, reply = self.server.node.respond(body)
        if b'"0x9",true' in body and next(self.server.turn) % 2:
            status, reply = 500, f"denied {seen} s3cr@t".encode()
        self.send_response(status)
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(reply))

    def log_message(self, *arguments):
        pass


def test_credentials_reach_the_node_and_nothing_else(node, api, caplog):
    def refuse(block):
        raise Refusal(-32000, "bad key PATHKEY123 or QUERYKEY456\x00\x1b[2J")

    node.on("eth_getBlockByNumber", 9, refuse)
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        gateway.node, gateway.seen, gateway.turn = node, set(), itertools.count(1)
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        url = f"http://operator:s3cr%40t@127.0.0.1:{gateway.server_port}/v3/PATHKEY123?key=QUERYKEY456"
        with pytest.raises(CommandError, match="bad key") as parked:
            backfill(url, *ALONE)
        gateway.shutdown()
    with pytest.raises(CommandError, match="cannot reach") as unreachable:
        backfill(url)
    with pytest.raises(CommandError, match="unrecognized") as mistyped:
        backfill(url, "--rcp", url)

    login = base64.b64encode(b"operator:s3cr@t").decode()
    assert gateway.seen == {f"/v3/PATHKEY123?key=QUERYKEY456 Basic {login}"}
    shown = [parked.value, unreachable.value, mistyped.value, caplog.text, command("status"), api.fetch("/health")]
    assert "denied" in caplog.text
    for secret in ("operator", "s3cr", "PATHKEY", "QUERYKEY", login, "\x1b"):
        assert secret not in "".join(map(str, shown))
