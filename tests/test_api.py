"""The REST API, who may read it, and the admin."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

from indexer.demo.world import ACCOUNTS, COIN
from indexer.models import CORE_TABLES, Chain, IndexedRange, ParkedBlock, Reorg
from tests.support.api import Api
from tests.support.processes import XCHAIN, backfill

ALICE, TOKEN = "0x" + ACCOUNTS[1].hex(), "0x" + COIN.hex()
LISTS = {
    "blocks": (ALICE, ["miner"]),
    "transactions": (TOKEN, ["from", "to", "contract_address"]),
    "logs": (TOKEN, ["address"]),
    "token-transfers": (ALICE, ["from", "to"]),
    "withdrawals": (ALICE, ["address"]),
}


@pytest.fixture
def indexed(database, new_node):
    """Chain 138, between two other chains that have the same accounts."""
    nodes = [new_node(seed=chain_id, chain_id=chain_id) for chain_id in (1, 138, 2**53)]
    for node in nodes:
        backfill(node, "--workers", 1)
    return nodes[1]


def test_lists_page_and_filter(indexed, api):
    for number in range(41):
        entry = indexed.chain.entry(number)
        api.assert_has(entry["block"], entry["receipts"])
    for name, (address, columns) in LISTS.items():
        rows = api.all(name)
        involved = [row for row in rows if address in [row[column] for column in columns]]
        in_block = [row for row in rows if row.get("block_number", row.get("number")) == 7]
        assert len(involved) > 3
        assert api.get(f"{name}/")["results"] == rows[::-1][:50]
        for order, step in (("asc", 1), ("desc", -1)):
            assert api.all(name, 7, order) == rows[::step]
            assert api.all(name, 3, order, address=address.upper()) == involved[::step]
            assert (
                api.all(name, 1, order, block=7)
                == api.all(name, 2, order, block=indexed.hashes()[7])
                == in_block[::step]
            )
        assert api.all(name, block=7, address=address) == [row for row in in_block if row in involved]
        assert api.all(name, block=999) == api.all(name, block="0x" + "00" * 32) == []
        assert api.get(f"{name}?limit={len(rows)}")["next"] is None
    transfers = api.all("token-transfers")
    assert api.all("token-transfers", 5, token=TOKEN) == [row for row in transfers if row["token"] == TOKEN]


def test_single_blocks_and_transactions(indexed, api):
    block, tx = api.all("blocks")[9], api.all("transactions")[9]
    assert api.get("blocks/9") == api.get(f"blocks/{block['hash'].upper()}/") == block
    inside = {
        name.replace("-", "_"): [row for row in api.all(name) if row["transaction_hash"] == tx["hash"]]
        for name in ("logs", "token-transfers")
    }
    assert api.get(f"transactions/{tx['hash'].upper()}") == tx | inside
    for path in ("blocks/41", f"blocks/{tx['hash']}", f"transactions/{block['hash']}", "/api/v1/chains/9/blocks", "/x"):
        assert api.fetch(path)[0] == 404
        assert api.fetch(path)[1]["code"] == "not_found"
    assert Api(chain_id=1).fetch(f"transactions/{tx['hash']}")[0] == 404
    assert Api(chain_id=2**53).fetch(f"blocks/{block['hash']}")[0] == 404


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("blocks?limit=1001", "limit"),
        ("blocks?limit=0", "limit"),
        ("blocks?order=up", "order"),
        ("logs?address=0x12", "address"),
        ("logs?address=", "address"),
        ("logs?address=%00", "address"),
        ("logs?adress=" + ALICE, "adress"),
        (f"logs?address={ALICE}&address={TOKEN}", "address"),
        ("logs?block=-1", "block"),
        ("logs?block=4294967296", "block"),
        ("logs?cursor=" + "9" * 30, "cursor"),
        ("blocks/1'%20OR%201=1", "block"),
        ("transactions/0x1", "hash"),
        ("logs?topic1=0x01", "topic1"),
        ("logs?from_block=5&to_block=4", "from_block"),
        ("logs?format=xml", "format"),
        ("transactions?from=me", "from"),
        ("token-transfers?token_id=1", "token_id"),
        ("block-by-time", "timestamp"),
        (f"addresses/{ALICE}/history?cursor=1", "cursor"),
    ],
)
def test_a_bad_parameter_is_named(sqlite, api, path, name):
    Chain.objects.create(ordinal=0, chain_id=138)
    status, body = api.fetch(path)
    assert (status, body["error"].partition(":")[0]) == (400, name)


def test_a_key_guards_every_read_and_opens_nothing_else(sqlite, node, api, settings):
    backfill(node, "--to", 1)
    settings.API_KEY, settings.PUBLIC = "sesame", True
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.create_user("reader"))
    for path in ("/", "/health", "/api/v1/chains/138/blocks", "/api/v1/chains/138/blocks/1"):
        assert api.fetch(path) == (401, {"error": "Unauthorized", "code": "not_authenticated"})
        assert [api.fetch(path, authorization=key)[0] for key in ("Bearer sesam", "sesame", "Bearer é")] == [401] * 3
        assert api.fetch(path, authorization="Bearer sesame")[0] == client.get(path).status_code == 200
    holder = Client(headers={"host": "localhost", "authorization": "Bearer sesame"})
    assert holder.get("/admin/").status_code == 302
    assert holder.post("/api/v1/chains/138/blocks").status_code == 405


def test_a_private_index_refuses_other_machines_under_any_server(sqlite, settings):
    remote = Client(headers={"host": "localhost"}, REMOTE_ADDR="203.0.113.9")
    assert remote.get("/health").status_code == 401
    settings.PUBLIC = True
    assert remote.get("/health").status_code == 200


def test_the_admin_shows_every_model_and_no_credentials(indexed, database, spawn):
    indexed.reorg(1, 1)
    backfill(indexed)
    Chain.objects.update(
        rpc_urls=["https://me:hunter2@node.example/v3/hunter2"], ws_urls=["wss://node.example/hunter2"]
    )
    ParkedBlock.objects.create(chain_id=0, number=99, reason="<script>")
    env = database.env | {"DJANGO_SUPERUSER_PASSWORD": "long enough"}
    spawn(*XCHAIN, "createsuperuser", "--noinput", "--username", "admin", "--email", "", env=env).finish()
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get(username="admin"))

    for model in (Chain, IndexedRange, ParkedBlock, Reorg, *CORE_TABLES):
        listing = f"/admin/indexer/{model._meta.model_name}/"
        row = f"{listing}{model.objects.last().pk}/"
        for page in (client.get(listing), client.get(f"{row}change/")):
            assert page.status_code == 200
            assert "hunter2" not in page.text
            assert "<script>" not in page.text
        assert client.post(f"{row}change/").status_code == client.post(f"{row}delete/").status_code == 403
        assert client.get(f"{listing}?chain__rpc_urls__icontains=h").status_code in (302, 400)
    assert client.get("/admin/indexer/chain/?rpc_urls__icontains=h").status_code == 400
    found = client.get("/admin/indexer/block/", {"q": indexed.hashes()[5], "chain": 1})
    assert (found.context["cl"].result_count, indexed.hashes()[5] in found.text) == (1, True)
    assert client.get("/static/admin/css/base.css").status_code == 200
