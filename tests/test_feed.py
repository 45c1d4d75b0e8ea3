"""The WebSocket feed, from a real server, while this process indexes and rolls back."""

import json
import socket
from contextlib import ExitStack

import pytest
from django.conf import settings as django_settings
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from rest_framework.authtoken.models import Token
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from explorer_api import feed_reader, presenters
from explorer_api.feed_reader import Reader, Subscription
from indexer import reorgs
from indexer.demo.world import ACCOUNTS, COIN, NFT
from indexer.evm.transfers import TRANSFER
from indexer.models import Chain
from tests.support.forge import hexed
from tests.support.made_up import Made, Tx, new_chain, put
from tests.support.processes import XCHAIN, backfill, command


@pytest.fixture
def serve(spawn):
    """Starts a server, and gives a function that opens a feed on it."""
    with ExitStack() as sockets:

        def start(database, **env):
            url = spawn(*XCHAIN, "serve", "--port", 0, env=database.env | env).url

            def subscribe(path, chain_id=138, host=None, **options):
                address = url.removeprefix("http://")
                options.setdefault("sock", socket.socket()).connect(("127.0.0.1", int(address.partition(":")[2])))
                feed = f"ws://{host or address}/api/v1/chains/{chain_id}/feed/{path}"
                return sockets.enter_context(connect(feed, close_timeout=0.1, **options))

            subscribe.url = url
            return subscribe

        yield start


def take(feed, count=1):
    return [json.loads(feed.recv(30)) for _ in range(count)]


def notice(type, first, last):
    return {"type": type, "first_block": first, "last_block": last}


def test_subscribers_get_what_the_api_lists_and_hear_of_reorgs(database, new_node, serve, api):
    backfill(node := new_node(10), "--workers", 1)
    subscribe, holder = serve(database), hexed(ACCOUNTS[2])
    wanted = {
        "blocks": ("block", "blocks", lambda row: True),
        "logs": ("log", "logs", lambda row: True),
        f"logs?address={hexed(COIN)},{hexed(NFT)}&topic0={hexed(TRANSFER)}&topic2={holder}": (
            "log",
            "logs",
            lambda row: row["decoded"]["name"] == "Transfer" and row["decoded"]["args"]["to"] == holder,
        ),
        f"token-transfers?address={holder}": (
            "token_transfer",
            "token-transfers",
            lambda r: holder in (r["from"], r["to"]),
        ),
        f"token-transfers/?token={hexed(COIN).upper()}&from={holder}": (
            "token_transfer",
            "token-transfers",
            lambda row: (row["token"], row["from"]) == (hexed(COIN), holder),
        ),
    }
    feeds = {path: subscribe(path) for path in wanted}
    for feed in feeds.values():
        assert take(feed) == [{"type": "subscribed", "next_block": 11, "parent_hash": node.hashes()[10]}]

    def expect(first, *notices):
        backfill(node, "--workers", 1)
        for path, (type, listing, keeps) in wanted.items():
            events = [{"type": type, "data": row} for row in api.all(listing, from_block=first) if keeps(row)]
            assert events and take(feeds[path], len(notices) + len(events)) == [*notices, *events], path

    node.mine(30)
    expect(11)
    node.reorg(35, 37)  # to below where they joined
    expect(6, notice("reorg", 6, 40))
    command("rollback", "--chain", 138, "--to", 4, "--yes")
    assert [take(feed) for feed in feeds.values()] == [[notice("reorg", 5, 42)]] * len(feeds)
    expect(5)


def test_the_feed_lets_in_whom_the_api_does_and_names_a_bad_filter(sqlite, serve):
    new_chain()
    user, browser = User.objects.create_user("reader"), Client()
    token = Token.objects.create(user=user).key
    browser.force_login(user)
    (sqlite.home / "secret-key").write_text(django_settings.SECRET_KEY)  # which signs the session
    cookie = {"Cookie": f"sessionid={browser.cookies['sessionid'].value}"}
    open_server, keyed = serve(sqlite, WS_MAX_PER_IP="1"), serve(sqlite, SYNC_API_KEY="sesame")

    def outcome(subscribe, headers=None, path="blocks", **options):
        try:
            (first,) = take(subscribe(path, additional_headers=headers, **options))
        except InvalidStatus as refusal:
            return refusal.response.status_code
        return first.get("error", first["type"])

    assert outcome(keyed) == outcome(keyed, {"Authorization": "Bearer wrong"}) == 401
    assert outcome(keyed, {"Authorization": "Bearer sesame"}) == "subscribed"
    assert outcome(keyed, {"Authorization": f"Token {token}"}) == "subscribed"
    assert outcome(keyed, cookie, origin=keyed.url) == "subscribed"
    assert outcome(keyed, cookie, origin="https://evil.example") == outcome(keyed, cookie, origin="null") in (401, 403)
    assert outcome(open_server, origin="https://evil.example") == outcome(open_server, host="evil.example") == 403

    assert outcome(open_server, chain_id=5) == "Chain 5 is not indexed here."
    for path in ("blocks?address=1", "logs?address=0x12", "logs?address=" + ",".join([hexed(COIN)] * 101)):
        assert outcome(open_server, path=path).startswith("address: ")
    assert outcome(open_server, origin=open_server.url) == "subscribed"
    assert outcome(open_server) == "One client may have 1 feeds open."


def test_a_reader_that_stands_still_is_dropped_and_holds_up_no_other(sqlite, serve):
    chain, subscribe = new_chain(), serve(sqlite, WS_BACKPRESSURE_MAX_BYTES="3000000")
    (narrow := socket.socket()).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    slow, quick = subscribe("logs", sock=narrow, max_queue=1, max_size=None), subscribe("logs", max_size=None)
    assert take(slow) == take(quick)
    for number in range(12):
        put(chain, {number: Made(0, [Tx(logs=[(COIN, None, bytes(2**18))] * 4)])})
        assert [event["data"]["block_number"] for event in take(quick, 4)] == [number] * 4
    with pytest.raises(ConnectionClosed):
        take(slow, 48)


def step(reader, *subscriptions):
    """The messages for the first of them. Each is small enough for one frame."""
    subscriptions, messages = subscriptions or [Subscription("blocks")], []
    data = b"".join(reader.step(Chain.objects.get(), subscriptions)[subscriptions[0]])
    while data:
        start, size = (4, int.from_bytes(data[2:4])) if data[1] == 126 else (2, data[1])
        messages.append(json.loads(data[start : start + size]))
        data = data[start + size :]
    return [own["data"].get("number", "log") if "data" in own else own for own in messages]


def blocks(numbers, fork=0):
    return dict.fromkeys(numbers, Made(fork))


def test_blocks_that_stay_missing_or_are_too_many_are_a_gap(sqlite, monkeypatch):
    reader = Reader(chain := new_chain())
    put(chain, blocks([1, 5]))
    assert step(reader) == []
    put(chain, blocks([0]))
    assert [step(reader), step(reader)] == [[0, 1], []]
    monkeypatch.setattr(feed_reader, "GAP_SECONDS", 0)
    assert [step(reader), step(reader)] == [[notice("gap", 2, 4), 5], []]
    put(chain, blocks([2, 3, 4, *range(6, 2000)]))
    assert step(reader) == [notice("gap", 6, 1998), 1999]


def test_a_deep_rollback_is_noticed_even_if_the_blocks_were_replaced_between_two_looks(sqlite):
    put(chain := new_chain(), blocks(range(1000)))
    reader = Reader(chain)
    reorgs.rollback(chain, 1500)  # which removes nothing
    assert step(reader) == []
    reorgs.rollback(chain, 599)
    put(chain, blocks(range(600, 1002), fork=1))
    first, *heard = step(reader)
    while reader.behind:
        heard += step(reader)
    assert (first["type"], first["last_block"]) == ("reorg", 999)
    assert 0 < first["first_block"] <= 600 and heard == list(range(first["first_block"], 1002))


def test_an_event_is_read_and_encoded_once_for_all_filters(sqlite, monkeypatch):
    reader, presented, present = Reader(chain := new_chain()), [], presenters.log
    put(chain, {0: Made(0, [Tx(logs=[(COIN, None, b""), (NFT, None, b"")])])})
    monkeypatch.setattr(feed_reader.presenters, "log", lambda row: presented.append(row.address) or present(row))
    filters = [Subscription("logs", frozenset({(("address",), frozenset({COIN, bytes([n]) * 20}))})) for n in range(50)]
    with CaptureQueriesContext(connection) as made:
        assert step(reader, *filters) == ["log"]
    assert (presented, len(made)) == ([COIN], 3)
