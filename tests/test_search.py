"""Search, in SQL and on a real OpenSearch."""

import json
import shutil
from urllib.parse import quote, urlsplit

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test.utils import CaptureQueriesContext
from hypothesis import example, given
from hypothesis import strategies as st

from explorer_api import search, search_sql
from indexer import registry, reorgs, stages, store
from indexer.abi.files import Abi
from indexer.demo.world import ACCOUNTS, COIN, NFT, SPLITTER
from indexer.evm.hashes import keccak
from indexer.models import Chain, SearchIndex, Token
from indexer.stages.decoding import Decoding
from indexer.stages.search import Search
from indexer.stages.tokens import TokenRow, replace
from tests.support import opensearch
from tests.support.api import Api
from tests.support.forge import hexed
from tests.support.made_up import Made, Tx, new_chain, put
from tests.support.nodes import free_port
from tests.support.processes import XCHAIN, backfill_all, command, eventually
from tests.support.relay import Relay
from xchain.core import schema
from xchain.core.breaker import Breaker
from xchain.core.database import writing

NOTARY, NOTED = b"n" * 20, keccak(b"Noted(string)")
NOTES = [{"type": "event", "name": "Noted", "inputs": [{"name": "memo", "type": "string"}]}]
SPLIT = [{"name": "split", "inputs": [{"name": "payee", "type": "address"}]}]
KINDS = ("blocks", "transactions", "addresses", "tokens", "contracts", "signatures", "logs")


def ask(text, api=None, **more):
    return (api or Api()).get(f"search?q={quote(text)}" + "".join(f"&{k}={v}" for k, v in more.items()))


def found(text, kind, field, **more):
    return [row[field] for row in ask(text, **more)[kind]]


def memos(text, **more):
    return [log["decoded"]["args"]["memo"] for log in ask(text, **more)["logs"]]


def note(chain, texts):
    """Blocks, by number, that each log one text. The stages that need no node do them."""
    encoded = {number: text.encode() for number, text in texts.items()}
    data = {
        n: (32).to_bytes(32) + len(text).to_bytes(32) + text + bytes(-len(text) % 32) for n, text in encoded.items()
    }
    put(chain, {number: Made(0, [Tx(logs=[(NOTARY, NOTED, own)])]) for number, own in data.items()})
    store.refresh(chain)
    for number in texts:
        Decoding().execute(chain, None, range(number, number + 1))


def notary(chain_id=138):
    registry.add(chain := new_chain(chain_id), NOTARY, Abi(NOTES, "PublicNotary"), "public", verified=False)
    return chain


def name_tokens(chain, *tokens):
    rows = [TokenRow(chain.pk, n.to_bytes(20), n, 0, 20, name=name, symbol=symbol) for n, name, symbol in tokens]
    with writing():
        replace(chain, rows)


def test_one_box_finds_each_kind_of_thing(database, node, api):
    backfill_all(node, "--workers", 1, "--skip-stage", "traces")
    registry.add(Chain.objects.get(), SPLITTER, Abi(SPLIT, "PaymentSplitter"), "public", verified=False)
    block = node.chain.entry(node.busy_block())["block"]
    transaction, transfer = block["transactions"][0]["hash"], hexed(keccak(b"Transfer(address,address,uint256)"))
    cases = [
        ("12", "blocks", "number", [12]),
        (" #0 ", "blocks", "number", [0]),
        ("41", "blocks", "number", []),
        (block["hash"].upper(), "blocks", "hash", [block["hash"]]),
        (transaction[2:], "transactions", "hash", [transaction]),
        (hexed(COIN), "tokens", "symbol", ["DEMO"]),
        (hexed(SPLITTER), "contracts", "name", ["PaymentSplitter"]),
        ("demo", "tokens", "address", [hexed(COIN), hexed(NFT)]),
        ("cards DEM", "tokens", "address", [hexed(NFT)]),
        ("paymentsp", "contracts", "address", [hexed(SPLITTER)]),
        ("0xa9059cbb", "signatures", "signature", ["transfer(address,uint256)"]),
        ("function transfer(address to, uint amount)", "signatures", "selector", ["0xa9059cbb"]),
        ("Transfer(address,address,uint256)", "signatures", "selector", [transfer] * 2),
        (transfer, "signatures", "selector", [transfer] * 2),
        ("spli", "signatures", "signature", ["split(address)"]),
        ("balanceof", "signatures", "signature", ["balanceOf(address)", "balanceOf(address,uint256)"]),
    ]
    assert [(text, kind, field, found(text, kind, field)) for text, kind, field, _ in cases] == cases
    assert ask(hexed(ACCOUNTS[3]))["addresses"] == [hexed(ACCOUNTS[3])]
    assert [ask("nothing like it")[kind] for kind in KINDS] == [[]] * len(KINDS)
    assert ask("demo")["coverage"]["status"] == "partial"  # nothing is decoded with the new ABI yet
    for query, name in (("", "q"), ("q=" + "a" * 301, "q"), ("q=a%00", "q"), ("q=a&limit=51", "limit")):
        status, body = api.fetch(f"search?{query}")
        assert (status, body["error"].partition(":")[0]) == (400, name)


def test_the_oldest_token_of_a_name_comes_before_its_copies_and_a_new_name_replaces_the_old(database):
    name_tokens(new_chain(1), (1, "Tether USD", "USDT"))
    chain = new_chain()
    name_tokens(chain, *((n, "Tether USD", "usdt") for n in range(200, 100, -1)), (7, "Bridged USDT", "USDT.e"))
    name_tokens(chain, (50, "Tether USD", "USDT"), (8, "Ünïcode 代币", None))
    assert found("USDT", "tokens", "first_block", limit=3) == [50, 101, 102]
    assert found("tether usd", "tokens", "first_block", limit=2) == [50, 101]
    assert found("usdt.E", "tokens", "first_block") == found("bridg", "tokens", "first_block") == [7]
    assert found("代币", "tokens", "first_block") == found("ünïcode", "tokens", "first_block") == [8]

    name_tokens(chain, (7, "Wrapped", "W"))
    assert (found("bridged", "tokens", "name"), found("wrapp", "tokens", "name")) == ([], ["Wrapped"])
    Token.objects.filter(first_block=7).delete()
    assert found("wrapped", "tokens", "name") == []
    for name in ("OldVault", "NewVault"):
        registry.add(chain, NOTARY, Abi(NOTES, name), "public", verified=False)
    assert (found("oldvault", "contracts", "name"), found("newvault", "contracts", "version")) == ([], [2])


def test_text_in_events_is_found_newest_first_and_follows_reorgs_and_abis(database):
    note(notary(1), {5: "invoice of another chain"})
    chain = notary()
    texts = {3: "Invoice INV-77/a", 900: "paid\ninvoice", 70_000: 'an "invoice", O\'Brien', 3_000_000: "last invoice"}
    note(chain, texts | {3_000_001: "x" * 50_000})
    assert memos("INVOICE") == list(texts.values())[::-1]
    assert [memos("invoice", limit=size) for size in (1, 2, 3)] == [list(texts.values())[:-n:-1] for n in (2, 3, 4)]
    assert memos("inv-77") == memos("77 noted") == [texts[3]]
    assert memos("o'brien") == [texts[70_000]]
    assert memos("memo") == memos("invo") == memos("paid last") == []

    reorgs.rollback(chain, 899)
    note(chain, {900: "refund"})
    assert (memos("invoice"), memos("refund")) == ([texts[3]], ["refund"])
    registry.add(chain, NOTARY, Abi(SPLIT, ""), "public", verified=False)
    Decoding().catch_up(chain)
    assert memos("refund") == []


def test_no_text_is_read_as_a_query_of_the_database(database):
    note(chain := notary(), {1: "and or not near"})

    @given(
        st.text(st.sampled_from("ab0 '\"\\*:&|!()-^%_{}+,é😀\u0301\u200b") | st.characters(codec="utf-8"), max_size=12)
    )
    @example("a OR near")
    @example("½")
    @example('near" OR "a')
    @example("words:near")
    @example("near' | 'a")
    def check(text):
        assert search.find(chain, text).logs == []

    check()
    assert memos("NOT AND OR NEAR") == ["and or not near"]


def test_rows_from_before_the_upgrade_are_found(new_database):
    new_database(migrated=False)
    old = MigrationExecutor(connection).migrate([("indexer", "0005_statistics")]).apps.get_app_config("indexer").models
    chain = old["chain"].objects.create(ordinal=0, chain_id=138)
    token = {"first_block": 1, "standard": 20, "wraps_ether": False, "unindexed_ids": False}
    old["token"].objects.create(key=b"\0" + COIN, chain=chain, address=COIN, name="Old Coin", **token)
    old["contractabi"].objects.create(chain=chain, address=COIN, version=1, name="Older", verified=False, abi=[])
    old["signature"].objects.create(selector=keccak(b"oldest()")[:4], text="oldest()")
    old["decodedevent"].objects.create(id=7, address=COIN, name="Noted", arguments={"memo": ["old"]})
    schema.prepare()
    result = search.find(chain := Chain.objects.get(), "old")
    assert [row.name for row in (*result.tokens, *result.contracts, *result.signatures)] == [
        "Old Coin",
        "Older",
        "oldest",
    ]
    assert search_sql.events(chain, ["old"], 5) == [7]


def test_the_number_of_queries(database, kind):
    note(chain := notary(), dict.fromkeys(range(12), "invoice"))
    name_tokens(chain, *((n, "Invoice token", "INV") for n in range(12)))
    counts = []
    for text in ("invoice", "1", hexed(NOTARY), hexed(NOTED)):
        ask(text)  # which fills the cache of ABIs
        with CaptureQueriesContext(connection) as made:
            ask(text)
        counts.append(len(made))
    assert counts == ([16, 11, 7, 8] if kind == "sqlite" else [19, 14, 8, 9])


@pytest.fixture
def engine(settings, monkeypatch):
    settings.SEARCH_URL = opensearch.url()
    monkeypatch.setattr(search, "breaker", Breaker(failures=2))
    return settings.SEARCH_URL


def held(chain_id=138):
    return opensearch.documents(SearchIndex.objects.get(chain__chain_id=chain_id).name)


def send_all(chain):
    stage = stages.BY_NAME[Search.name]
    store.refresh(chain)
    while stage.has_chore(chain, chain.progress()):
        stage.do_chore(chain)
    while span := stage.next_span(chain):
        stage.execute(chain, None, span)
    return held()


def assert_holds_the_chain(node):
    entries = [node.chain.entry(number) for number in range(node.chain.head + 1)]
    wanted = [("block", entry["block"]["hash"], None, None) for entry in entries]
    for receipt in (receipt for entry in entries for receipt in entry["receipts"]):
        place = receipt["blockHash"], receipt["transactionHash"]
        wanted += [
            ("transaction", *place, None),
            *(("log", *place, int(log["logIndex"], 16)) for log in receipt["logs"]),
        ]
    fields = ("kind", "block_hash", "transaction_hash", "log_index")
    assert sorted((tuple(map(own.get, fields)) for own in held().values()), key=str) == sorted(wanted, key=str)


def test_the_engine_holds_the_chain_through_a_reorg_a_loss_and_a_rebuild(sqlite, node, engine):
    def index():
        backfill_all(node, "--workers", 1, "--skip-stage", "traces", "--skip-stage", "tokens")
        assert_holds_the_chain(node)
        return SearchIndex.objects.get().name

    first = index()
    answer = ask(f"approval {hexed(ACCOUNTS[0])}", limit=50)
    approvals = [log for log in Api().all("logs", order="desc") if log["decoded"]["name"] == "Approval"]
    wanted = [log for log in approvals if hexed(ACCOUNTS[0]) in log["decoded"]["args"].values()]
    assert (answer["engine"], answer["logs"]) == ("opensearch", wanted) and wanted
    assert {call["name"] for call in found("approve", "transactions", "decoded")} == {"approve"}
    assert found("xchain demo", "blocks", "number", limit=2) == [40, 39]

    node.reorg(6, 4)
    assert index() == first
    opensearch.ask("DELETE", f"/{first}")
    assert ask("approval")["engine"] == "sql"
    assert (second := index()) != first
    assert "has blocks 0-38" in command("search", "rebuild")
    assert_holds_the_chain(node)
    assert not opensearch.ask("GET", f"/{second}*")


def test_an_index_lost_between_two_jobs_is_filled_again(sqlite, engine):
    note(chain := notary(), {0: "early"})
    send_all(chain)
    opensearch.ask("DELETE", f"/{SearchIndex.objects.get().name}")
    note(chain, {1: "late"})
    assert {own["text"] for own in send_all(chain).values() if own["kind"] == "log"} == {"Noted early", "Noted late"}


def test_an_orphan_that_the_engine_still_holds_is_never_returned(sqlite, engine):
    note(chain := notary(), {0: "kept invoice", 1: "orphaned invoice", 2: "代" * 30_000})
    send_all(chain)
    reorgs.rollback(chain, 0)
    note(chain, {1: "refund"})
    assert (memos("invoice"), memos("refund")) == (["kept invoice"], ["refund"])  # the last from SQL
    SearchIndex.objects.update(orphans_from=None)  # as if a late job had sent it after the deletion
    assert "orphaned invoice" in json.dumps(send_all(chain))
    assert (memos("invoice"), memos("refund"), ask("invoice")["engine"]) == (["kept invoice"], ["refund"], "opensearch")


def test_a_contract_s_logs_are_sent_again_when_its_abi_changes(sqlite, engine):
    note(chain := notary(), {0: "one", 5: "two"})
    send_all(chain)
    renamed = [NOTES[0] | {"inputs": [{"name": "remark", "type": "string"}]}]
    registry.add(chain, NOTARY, Abi(renamed, ""), "public", verified=False)
    logs = sorted((own for own in send_all(chain).values() if own["kind"] == "log"), key=lambda own: own["key"])
    assert [own["arguments"] for own in logs] == [{"remark": "one"}, {"remark": "two"}]


def test_a_copy_of_the_database_leaves_the_original_s_index_alone(new_database, engine):
    original = new_database()
    note(chain := notary(), {0: "one", 1: "two"})
    before, name = send_all(chain), SearchIndex.objects.get().name
    copy = new_database(migrated=False)
    shutil.copy(original.home / "xchain.sqlite3", copy.home)
    reorgs.rollback(chain := Chain.objects.get(), 0)
    assert len(send_all(chain)) == 3
    assert opensearch.documents(name) == before


def test_while_the_engine_is_down_indexing_and_reorgs_go_on_and_sql_answers(sqlite, node, spawn, engine):
    with Relay(urlsplit(engine).port) as relay:
        env = sqlite.env | {"SEARCH_URL": relay.url.replace("//", "//user:hunter2@")}
        server = spawn(*XCHAIN, "run", "--rpc", node.url, "--port", 0, env=env)
        api = Api(server.url)
        eventually(lambda: api.chain().get("stages", {}).get("search", {}).get("ranges") == [[0, 40]])
        assert ask("approval", api)["engine"] == "opensearch"

        relay.cut()
        node.reorg(5, 8)
        eventually(lambda: api.hashes() == node.hashes())
        server.says("search stage stands still: the search engine at http://127.0.0.1")
        assert api.fetch("/health")[0] == 200
        assert (ask("demo", api)["engine"], len(ask("demo", api)["tokens"])) == ("sql", 2)

        relay.up = True
        eventually(lambda: api.chain()["stages"]["search"]["ranges"] == [[0, 43]])
    assert_holds_the_chain(node)
    assert "hunter2" not in server.output


def test_commands_say_when_there_is_no_engine(sqlite, node, settings):
    with pytest.raises(CommandError, match="SEARCH_URL is not set"):
        command("search", "rebuild")
    settings.SEARCH_URL = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(CommandError, match=r"search stage stands still: the search engine at .* does not answer"):
        backfill_all(node, "--workers", 1, "--skip-stage", "traces", "--skip-stage", "tokens")
    assert Chain.objects.get().indexed("statistics") == [range(41)]
