"""Filters and their indexes, coverage, the cache, limits and exports."""

import csv
import http.client
import io
import json
import random
import re
import socket
import threading
import time
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from django.core.cache import cache as django_cache
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.models.expressions import RawSQL
from django.test import Client
from django.test.utils import CaptureQueriesContext
from pyarrow import parquet

from explorer_api import cache, filters, limits
from indexer import registry, reorgs
from indexer.abi.files import Abi
from indexer.demo.world import ACCOUNTS, COIN
from indexer.models import CallTerm, Chain, EventTerm, Tally, Token
from tests.support import forge
from tests.support.nodes import Recorded, ScriptedNode
from tests.support.processes import XCHAIN, backfill, backfill_all, command
from tests.support.services import shared_redis
from xchain.core.breaker import Breaker

ALICE, TOKEN = forge.hexed(ACCOUNTS[1]), forge.hexed(COIN)
TRANSFER = forge.topic("Transfer(address,address,uint256)")
REST = "/api/v1/chains/138"


@pytest.fixture
def client():
    return Client(headers={"host": "localhost"})


@pytest.fixture(autouse=True)
def _fresh_cache(monkeypatch):
    django_cache.clear()
    monkeypatch.setattr(cache, "_breaker", Breaker(2, 10))


def test_topics_give_the_same_logs_wherever_their_stage_has_been(database, node, api, monkeypatch):
    monkeypatch.setattr(filters, "_SAMPLE", 3)  # so that each index gets its turn to lead
    logs = [log for n in range(41) for receipt in node.chain.entry(n)["receipts"] for log in receipt["logs"]]
    rng = random.Random(1)
    backfill(node)
    for done in ((), ((3, 4), (8, 9), (12, 12), (20, 30)), ((0, 40),)):
        for first, last in done:
            backfill_all(node, "--from", first, "--to", last, "--skip-stage", "tokens", "--skip-stage", "traces")
        for _ in range(10):
            model, first = rng.choice(logs), rng.randrange(20)
            topics = {n: topic for n, topic in enumerate(model["topics"]) if rng.random() < 0.6}
            given = {f"topic{n}": topic for n, topic in topics.items()} | {"from_block": first, "to_block": first + 20}
            given |= {"address": model["address"]} if rng.random() < 0.5 else {}
            expected = [
                (int(log["blockNumber"], 16), int(log["logIndex"], 16))
                for log in logs
                if topics.items() <= dict(enumerate(log["topics"])).items()
                and log["address"] == given.get("address", log["address"])
                and first <= int(log["blockNumber"], 16) <= first + 20
            ]
            order, step = rng.choice([("asc", 1), ("desc", -1)])
            found = [(row["block_number"], row["log_index"]) for row in api.all("logs", 9, order, **given)]
            assert found == expected[::step], given


def test_topics_that_end_alike_are_told_apart(sqlite, api):
    words = [1 << 255, 1 << 254]
    with ScriptedNode(Recorded([forge.block([{"logs": [forge.log(7, word) for word in words]}])])) as node:
        backfill_all(node, "--skip-stage", "tokens", "--skip-stage", "traces")
    assert [row["log_index"] for row in api.all("logs", topic1=forge.word(words[1]))] == [1]


def test_a_history_is_the_three_lists_merged_at_any_page_size(database, node, api):
    backfill_all(node, "--workers", 1)
    kinds = ("transaction", "token_transfer", "internal_transaction")
    lists = {kind: api.all(kind.replace("_", "-") + "s", address=ALICE) for kind in kinds}
    assert all(lists.values())
    rows = [(r["block_number"], r["transaction_index"], kind, r["value"]) for kind in kinds for r in lists[kind]]
    expected = sorted(rows, key=lambda row: row[:2])
    for limit, order, step in ((1000, "asc", 1), (3, "asc", 1), (4, "desc", -1)):
        found = api.all(f"addresses/{ALICE}/history", limit, order)
        assert [(r["block_number"], r["transaction_index"], r["type"], r["value"]) for r in found] == expected[::step]
    transfers = api.all("token-transfers")
    assert api.all("token-transfers", 4, to=ALICE, token=TOKEN) == [
        row for row in transfers if (row["to"], row["token"]) == (ALICE, TOKEN)
    ]
    assert api.all("token-transfers", 4, standard="erc721") == [row for row in transfers if row["standard"] == "erc721"]


def test_an_answer_over_a_gap_says_so(sqlite, node, api, client, tmp_path):
    backfill_all(node, "--from", 5, "--to", 10)
    backfill_all(node, "--from", 20)
    for name in (
        "blocks",
        "transactions",
        "logs",
        "token-transfers",
        "internal-transactions",
        f"addresses/{ALICE}/history",
    ):
        whole = api.get(name)["coverage"]
        assert (whole["status"], whole["missing"]) == ("partial", [[0, 4], [11, 19]])
        statuses = [
            api.get(f"{name}?from_block={a}&to_block={b}")["coverage"]["status"]
            for a, b in ((5, 10), (11, 19), (30, 41))
        ]
        assert statuses == ["complete", "pending", "partial"]
    assert "lacks some" in api.fetch("blocks/12")[1]["error"]
    txlist = f"/v2/api?module=account&action=txlist&address={TOKEN}&offset=1"
    assert client.get(txlist)["X-Index-Coverage"] == "partial; missing=0-4,11-19"
    recent = client.get(f"{txlist}&startblock=20&endblock=99999999")
    assert (recent["X-Index-Coverage"], recent["X-More-Results"]) == ("complete", "true")
    assert "does not know" in client.get(f"/v2/api?module=token&action=tokenholdercount&contractaddress={TOKEN}").text
    assert client.get(f"{REST}/logs?format=csv")["X-Index-Coverage"] == "partial; missing=0-4,11-19"
    with pytest.raises(CommandError, match=r"missing=11-12.*--allow-gaps"):
        command("export", "logs", "--from", 5, "--to", 12, "-o", tmp_path / "logs.csv")
    assert not list(tmp_path.glob("*logs*"))
    assert "Warning" in command("export", "logs", "-o", tmp_path / "logs.csv")

    times = [int(node.chain.entry(number)["block"]["timestamp"], 16) for number in range(41)]
    assert all(b - a > 1 for a, b in pairwise(times))
    for second, closest, expected in (
        (times[7], "before", 7), (times[7], "after", 7), (times[7] + 1, "before", 7), (times[7] + 1, "after", 8),
        (times[40] + 9, "before", 40), (times[40] + 9, "after", None), (0, "before", None), (0, "after", None),
        (times[15], "before", None), (times[15], "after", None),
    ):  # fmt: skip
        assert api.fetch(f"block-by-time?timestamp={second}&closest={closest}")[1].get("number") == expected


def test_the_node_is_asked_once_for_a_final_balance(sqlite, node, api):
    backfill(node, "--reorg-limit", 5)
    wei = str(node.chain.worlds[30].ether[ACCOUNTS[1]])
    assert [api.get(f"addresses/{ALICE}/balance?block=30")["balance"] for _ in range(2)] == [wei, wei]
    assert node.calls("eth_getBalance") == [[ALICE, hex(30)]]


def test_without_a_node_ether_is_unavailable_and_the_rest_is_served(sqlite, node, api, client, settings):
    backfill_all(node)
    over = threading.Event()
    node.intercept, settings.API_NODE_SECONDS = lambda request: not over.wait(20), 0.05
    for _ in ("a node that hangs", "no node"):
        begun, summary = time.monotonic(), api.get(f"addresses/{TOKEN}")
        assert time.monotonic() - begun < 10
        assert (summary["ether"]["status"], summary["ether"]["balance"], summary["is_contract"]) == (
            "unavailable",
            None,
            True,
        )
        assert client.get(f"/api?module=account&action=balance&address={ALICE}").json()["message"] == "NOTOK"
        assert client.get("/api?module=proxy&action=eth_gasPrice").json()["error"]["code"] == -32603
        supply = client.get(f"/api?module=stats&action=tokensupply&contractaddress={TOKEN}").json()["result"]
        assert supply == summary["token"]["total_supply"]
        Chain.objects.update(rpc_urls=[])
    over.set()


def test_what_is_final_is_cached_and_no_orphan_is_served(kind, database, node, client, settings):
    if kind == "postgresql":
        settings.CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": shared_redis()}}
    backfill(node, "--reorg-limit", 5)

    def read(number, **headers):
        with CaptureQueriesContext(connection) as queries:
            reply = client.get(f"{REST}/blocks/{number}", headers=headers)
        return reply, any("indexer_block" in query["sql"] for query in queries)

    assert [read(number)[1] for number in (35, 35, 36, 36)] == [True, False, True, True]
    etag = read(35)[0]["ETag"]
    assert read(35, if_none_match=etag)[0].status_code == 304
    by_hash = node.hashes()[35]
    assert read(by_hash)[0].status_code == 200
    node.reorg(10, 11)
    reorgs.rollback(Chain.objects.get(), 30)
    assert read(35)[0].status_code == read(by_hash)[0].status_code == 404
    backfill(node)
    assert read(35, if_none_match=etag)[0].json()["hash"] == node.hashes()[35] != by_hash
    node.reorg(2, 3)
    backfill(node)
    assert [(r["first_block"], r["depth"]) for r in client.get(f"{REST}/reorgs").json()["results"]] == [(40, 2)]


def test_a_cached_transaction_follows_a_new_signature(sqlite, api):
    first = forge.block([{"data": forge.raw(forge.topic("rare()"))[:4]}])
    with ScriptedNode(Recorded([first])) as node:
        backfill(node, "--reorg-limit", 0)
    path = f"transactions/{first['block']['transactions'][0]['hash']}"
    assert api.get(path)["decoded"] is None
    command("signature", "add", "rare()")
    assert api.get(path)["decoded"]["name"] == "rare"


def test_clients_are_throttled_each_alone_even_while_redis_hangs(sqlite, node, settings, monkeypatch):
    backfill(node, "--reorg-limit", 0)
    settings.PUBLIC, settings.API_RATE = True, 2
    monkeypatch.setattr(limits, "_WINDOW", 10**9)

    def get(address, path=f"{REST}/blocks/1"):
        return Client(headers={"host": "localhost"}, REMOTE_ADDR=address).get(path)

    def check(near, far):
        assert [get(address).status_code for address in (near, near, near, far)] == [200, 200, 429, 200]
        assert (get(near).json()["code"], int(get(near)["Retry-After"]) > 0) == ("throttled", True)
        assert get(near, "/v2/api").json() == {"status": "0", "message": "NOTOK", "result": "Max rate limit reached"}
        assert {get("127.0.0.1").status_code for _ in range(3)} == {200}

    check("203.0.113.1", "203.0.113.2")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {"SOCKET_TIMEOUT": 0.05}
        location = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        settings.CACHES = {
            "default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location, "OPTIONS": options}
        }
        check("203.0.113.3", "203.0.113.4")
    assert cache._breaker.state == "open"


def test_a_query_that_takes_too_long_is_refused(database, node, api, client, settings, monkeypatch):
    backfill(node)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT min(i) - max(i) FROM n"
    with monkeypatch.context() as patch:
        patch.setattr(filters, "first_keys", lambda *_: RawSQL(endless, []))
        settings.API_QUERY_SECONDS = 0.2
        status, body = api.fetch("logs")
        assert (status, body["code"]) == (400, "too_costly")
        assert client.get("/api?module=logs&action=getLogs").json()["result"].startswith("Query Timeout")
    settings.API_QUERY_SECONDS = 10
    assert api.get("logs")["results"]


def test_an_upgrade_counts_holders_and_indexes_arguments_as_the_stages_do(database, node, api):
    backfill_all(node, "--to", 1)
    inputs = [{"name": name, "type": "address", "indexed": True} for name in "ab"] + [{"name": "n", "type": "uint256"}]
    entries = [{"type": "event", "name": "Transfer", "inputs": inputs}, {"name": "transfer", "inputs": inputs[1:]}]
    registry.add(Chain.objects.get(), COIN, Abi(entries, ""), "public", verified=False)
    backfill_all(node, "--workers", 1)
    reorgs.rollback(Chain.objects.get(), 33)
    for token in api.get("tokens")["results"]:
        holders = api.get(f"tokens/{token['address']}/holders?limit=1000")["results"]
        assert api.get(f"tokens/{token['address']}")["holder_count"] == len({row["address"] for row in holders})

    def derived():
        return [sorted(model.objects.values_list()) for model in (Tally, EventTerm, CallTerm)]

    before = derived()
    for model in (Tally, EventTerm, CallTerm):
        model.objects.all().delete()
    loader, name = MigrationLoader(connection), ("indexer", "0004_topics_terms_tallies")
    loader.get_migration(*name).operations[-1].code(loader.project_state(name).apps, None)
    assert (derived(), all(before)) == (before, True)


def test_only_listed_origins_may_read(sqlite, client, settings, monkeypatch):
    settings.API_KEY, app = "sesame", "https://app.example"
    monkeypatch.setattr(settings.SYNC, "origins", [app])
    preflight = client.options("/api/v1/chains", headers={"origin": app})
    assert (preflight.status_code, "authorization" in preflight["Access-Control-Allow-Headers"]) == (204, True)
    for path, origin, allowed in (("/v2/api", app, app), ("/v2/api", f"{app}.org", None), ("/admin/login/", app, None)):
        assert client.get(path, headers={"origin": origin}).get("Access-Control-Allow-Origin") == allowed


def test_the_api_leaves_half_of_the_node_s_rate_to_the_indexer(sqlite, node, api, monkeypatch):
    backfill(node, "--to", 1)
    Chain.objects.update(rate_limit=10)
    monkeypatch.setattr(limits, "time", SimpleNamespace(time=lambda: 0, monotonic=time.monotonic))
    for _ in range(29):  # of the 30 that it may make in six seconds
        limits.overdrawn("chain 138", 30, 6)
    reasons = [str(api.get(f"addresses/{address}/balance")["reason"]) for address in (ALICE, TOKEN)]
    assert (["rate limit" in reason for reason in reasons], len(node.calls("eth_getBalance"))) == ([False, True], 1)


def test_the_docs_need_nothing_from_elsewhere(sqlite, client):
    links = re.findall('(?:src|href)="([^"]+)"', client.get("/api/v1/docs").text)
    assert len(links) >= 3
    assert {(link[:8], client.get(link).status_code) for link in links} == {("/static/", 200)}


def test_the_command_exports_what_the_list_has(database, node, api, tmp_path, monkeypatch):
    monkeypatch.setattr("explorer_api.exports.MAX_LIMIT", 7)
    backfill_all(node, "--workers", 1)
    for name, options, expected in (
        ("transactions", ("--from", 3, "--to", 9), api.all("transactions", from_block=3, to_block=9)),
        ("logs", ("--where", f"topic0={TRANSFER}", "--limit", 16), api.all("logs", topic0=TRANSFER)[:16]),
        (f"tokens/{TOKEN}/holders", (), api.get(f"tokens/{TOKEN}/holders?limit=1000")["results"]),
        ("withdrawals", ("--address", forge.BOB), []),
    ):
        for suffix in ("jsonl", "csv", "parquet"):
            assert f"Wrote {len(expected)} rows" in command("export", name, *options, "-o", tmp_path / f"out.{suffix}")
        assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == expected
        table = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
        for row, cells, stored in zip(
            expected, table, parquet.read_table(tmp_path / "out.parquet").to_pylist(), strict=True
        ):
            for key, value in row.items():
                assert (cells[key] if isinstance(value, str) else json.loads(cells[key] or "null")) == value
                assert stored[key] == value or json.loads(stored[key]) == value
    for arguments, fault in ((["blocks/1"], "is not a list"), (["logs", "--address", "0x1"], "address: Expected")):
        with pytest.raises(CommandError, match=fault):
            command("export", *arguments)


def test_chain_text_stays_text_in_a_spreadsheet(sqlite, tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2", "+3", "\t=4", 'a,"b"\n=5']
    chain = Chain.objects.create(ordinal=0, chain_id=138)
    for n, name in enumerate(names):
        address = bytes([n]) * 20
        Token.objects.create(
            key=chain.address_key(address), chain=chain, address=address, first_block=0, standard=20, name=name,
            wraps_ether=False, unindexed_ids=False,
        )  # fmt: skip
    command("export", "tokens", "-o", tmp_path / "tokens.csv")
    with (tmp_path / "tokens.csv").open(newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == [*(f"'{name}" for name in names[:5]), names[5]]


def test_a_list_streams_and_breaks_off_if_its_rows_are_orphaned(sqlite, spawn):
    blocks = [forge.block([{"logs": [forge.log(n, data="0x" + "ab" * 4000) for n in range(1000)]}])]
    for _ in range(5):  # far more than sockets hold
        blocks.append(forge.block([{"logs": blocks[0]["receipts"][0]["logs"]}], parent=blocks[-1]))
    with ScriptedNode(Recorded(blocks)) as node:
        backfill(node, "--workers", 1)
    address = urlsplit(spawn(*XCHAIN, "serve", "--port", 0, env=sqlite.env).url).netloc

    def opened(query):
        (link := http.client.HTTPConnection(address, timeout=30)).request("GET", f"{REST}/logs?{query}")
        return link.getresponse()

    rows = list(map(json.loads, opened("format=jsonl&order=asc&to_block=1")))
    assert [(row["block_number"], row["log_index"]) for row in rows] == [divmod(n, 1000) for n in range(2000)]
    reply = opened("format=csv")
    assert reply.readline().startswith(b"block_number,block_hash,")
    reorgs.rollback(Chain.objects.get(), 4)
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        reply.read()
    assert opened("format=csv&address=0x1").status == 400
