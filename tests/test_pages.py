"""The explorer's pages: what they say, whom they refuse, and what they cost."""

import re
from fractions import Fraction

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from indexer.demo import abis
from indexer.demo.world import ACCOUNTS, COIN, ITEMS, NFT, SPLITTER
from indexer.evm.transfers import ERC721
from indexer.models import Chain, Token
from tests.support import forge, web
from tests.support.nodes import Recorded, ScriptedNode
from tests.support.processes import backfill, backfill_all, command
from xchain.core import formats

ALICE, TOKEN, CARDS = map(forge.hexed, (ACCOUNTS[1], COIN, NFT))


def browser(**options):
    return Client(headers={"host": "localhost", "accept": "text/html,*/*"}, **options)


def get(path, status=200):
    reply = browser().get(path if path.startswith("/") else f"/chains/138/{path}")
    assert (reply.status_code, reply["content-type"]) == (status, "text/html; charset=utf-8"), path
    assert "default-src 'none'; script-src 'self';" in reply["content-security-policy"]
    return reply.text


def words(path, status=200):
    return web.words(get(path, status))


def transactions(node):
    entries = map(node.chain.entry, range(node.chain.head + 1))
    return [pair for entry in entries for pair in zip(entry["block"]["transactions"], entry["receipts"], strict=True)]


def test_every_page_and_tab_opens_with_few_queries_and_keeps_text_as_text(database, node):
    backfill_all(node)
    abis.register(Chain.objects.get())
    Token.objects.update(name='"><script>\u202eevil', symbol="<script>")
    kinds = {(tx["to"], tx["input"][:10], receipt["status"]): tx["hash"] for tx, receipt in transactions(node)}
    paths = ["/", "?period=day", "?live", "blocks", "block/0", "block/7", "transactions", "tokens", "contracts"]
    paths += [f"tx/{hash}" for hash in kinds.values()] + ["search", "search?q=demo", "search?q=%22%3E%3Cscript%3E"]
    paths += [f"address/{ALICE}", f"address/{TOKEN}", f"contract/{TOKEN}", f"contract/{ALICE}"]
    paths += [f"token/{forge.hexed(token)}" for token in (COIN, NFT, ITEMS)]

    for path in paths:
        with CaptureQueriesContext(connection) as asked:
            page = get(path)
        assert len(asked) <= 28, path
        assert not re.search("<script>|\u202e| style=", page), path
        if "tab=" not in path:
            paths += [f"{path}?tab={tab}" for tab in re.findall(r'href="\?tab=(\w+)#', page)]
    assert sum("tab=" in path for path in paths) == 2 * 3 + 2 * 7 + 2 + 2 * 3
    assert "transfer ( address to, uint256 value )" in words(f"contract/{TOKEN}")


def test_pages_say_what_the_node_said(sqlite, node):
    backfill_all(node)
    every = transactions(node)

    seen, path = [], "transactions"
    while path:
        page = get(path)
        seen += re.findall('/tx/(0x[0-9a-f]{64})"', page)
        path = (after := re.search(r'rel="next" href="([^"]+)"', page)) and "transactions" + after[1]
    assert seen == [tx["hash"] for tx, _ in reversed(every)]

    failed = next(tx for tx, receipt in every if receipt["status"] == "0x0")
    assert "It failed: balance too low" in words(f"tx/{failed['hash']}")
    split, receipt = next(pair for pair in every if pair[0]["to"] == forge.hexed(SPLITTER))
    fee = int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)
    assert f"Gas fee {f'0.{fee:018}'.rstrip('0')} ETH" in words(f"tx/{split['hash']}")
    assert re.findall(r'aria-level="(\d)"', get(f"tx/{split['hash']}")) == ["1", "2", "2"]
    assert words(f"tx/{every[0][0]['hash']}").count("+ 125,000,000 DEMO") == 8

    for text, place in {
        "17": "block/17",
        "0": "block/0",
        node.hashes()[9].upper(): "block/9",
        f" {failed['hash']} ": f"tx/{failed['hash']}",
        ALICE[2:]: f"address/{ALICE}",
        TOKEN: f"token/{TOKEN}",
    }.items():
        assert browser().get("/chains/138/search", {"q": text})["location"] == f"/chains/138/{place}"
    assert "Nothing matches on chain 138" in words("search?q=41")
    assert "incomplete" not in words("/")


def test_pages_say_what_is_missing(sqlite, node):
    assert "No EVM chain is indexed here yet" in words("/")
    backfill(node, "--from", 10)
    hash = transactions(node)[-1][0]["hash"]

    for path in ("/", "blocks", f"address/{ALICE}", f"tx/{hash}"):
        assert "History is incomplete: the index lacks blocks 0-9." in words(path)
    assert "which lacks some of the chain" in words("block/3", 404)
    assert "Its calls have not been indexed yet" in words(f"tx/{hash}")
    assert "raw units of" in words(f"address/{ALICE}?tab=transfers")
    assert "Balances have not been indexed yet" in words(f"address/{ALICE}?tab=held")

    backfill_all(node, "--from", 10, "--to", 30)
    assert "Balances are summed from block 10, not from genesis" in words(f"token/{TOKEN}")
    assert "Internal transactions are not indexed for blocks 31-40" in words(f"address/{ALICE}?tab=internal")
    node.stop()
    Chain.objects.update(paused=True)
    assert re.search("Indexing is paused.* does not answer", words(f"address/{TOKEN}"))
    command("rollback", "--chain", 138, "--to", -1, "--yes")
    assert "Waiting for the first block" in words("/")


def test_a_huge_transaction_makes_a_bounded_page(sqlite):
    moved = forge.log(forge.topic("Transfer(address,address,uint256)"), forge.ALICE, forge.BOB, data=[2**256 - 1])
    entry = forge.block([{"logs": [moved] * 500 + [forge.log()], "data": bytes(10**5)}])
    with ScriptedNode(Recorded([entry])) as node:
        backfill(node)

    page = get(f"tx/{entry['block']['transactions'][0]['hash']}")
    assert len(page) < 600_000
    assert ("300 more are left out" in page, "301 more are left out" in page) == (True, True)
    assert f"{500 * (2**256 - 1):,}" in page


def test_an_early_nft_s_id_is_not_shown_as_an_amount(sqlite, node):
    backfill_all(node, "--to", 1)
    Token.objects.filter(symbol="DEMO").update(standard=ERC721, unindexed_ids=True)
    for path in ("block/1?tab=transfers", f"tx/{transactions(node)[0][0]['hash']}"):
        assert ("DEMO #12500000…000000" in words(path), "125,000,000" in words(path)) == (True, False)


def test_bad_addresses_get_a_page_and_other_clients_get_json(sqlite, node):
    backfill(node, "--to", 2)
    for path, status, text in (
        ("tx/0x12", 400, "Expected 0x and 64 hex digits"),
        ("block/99999999999", 400, "Expected a block number"),
        ("blocks?cursor=x", 400, "Cursor"),
        (f"contract/{TOKEN}?version=2", 404, "No such ABI"),
        (f"token/{ALICE}", 404, "No token has been seen"),
        ("search?q=" + "x" * 301, 400, "no more than 300"),
        ("search?q=a%00b", 400, "Null characters"),
        ("/chains/5/blocks", 404, "Chain 5 is not indexed here"),
        ("/nowhere", 404, "There is no page"),
    ):
        assert text in words(path, status)
    assert "Latest blocks" in words("?period=never&utm_source=x")
    assert "blocks" in Client(headers={"host": "localhost"}).get("/").json()["chains"]["138"]
    assert "Accept" in browser().get("/")["vary"]
    assert browser().get("/api/v1/nowhere").json()["code"] == "not_found"
    assert Client(headers={"host": "localhost"}).get("/nowhere").json()["code"] == "not_found"


def test_pages_follow_the_api_s_access_rule(sqlite, node, settings):
    backfill(node, "--to", 2)
    paths = ["/", "/chains/138/?live", "/chains/138/block/1", "/chains/138/search?q=1", "/chains/5/"]
    assert {browser(REMOTE_ADDR="203.0.113.9").get(path).status_code for path in paths} == {401}

    settings.API_KEY = "sesame"
    for path in paths:
        assert "138" not in words(path, 401)
    assert browser().get("/", headers={"authorization": "Bearer sesame"}).status_code == 200
    assert browser().get("/", headers={"authorization": "Bearer wrong"}).status_code == 401

    User.objects.create_user("reader", password="long enough")
    reader, login = browser(), {"username": "reader", "password": "long enough"}
    assert "correct username and password" in reader.post("/login", login | {"password": "no"}).text
    assert reader.post("/login", login | {"next": "https://example.invalid/"})["location"] == "/"
    assert (reader.get(paths[2]).status_code, reader.get("/admin/").status_code) == (200, 302)
    reader.post("/logout")
    assert reader.get(paths[2]).status_code == 401


@given(st.integers(0, 2**256 - 1) | st.integers(0, 10**22), st.sampled_from([0, 1, 6, 18, 77, 255]))
def test_amounts_are_exact_or_marked_as_cut(raw, decimals):
    value, brief = Fraction(raw, 10**decimals), formats.rounded(raw, decimals)
    assert Fraction(formats.exact(raw, decimals).replace(",", "")) == value
    shown = Fraction(brief.replace(",", "").replace("…", ""))
    assert value / 2 < shown <= value if "…" in brief else shown == value
    assert len(brief) < 28


@pytest.mark.parametrize(
    ("raw", "text"),
    [(0, "0"), (10**18, "1"), (1, "1e-18"), (1234567 * 10**15, "1,234.56…"), (12345 * 10**7, "0.000000123…")],
)
def test_amounts_are_brief(raw, text):
    assert formats.rounded(raw, 18) == text
