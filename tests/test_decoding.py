"""The ABI registry, proxies, signatures and lookups, through commands, REST and the admin."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.contrib.auth.models import Permission, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError
from django.test import Client
from eth_utils import keccak

from indexer.demo.world import ACCOUNTS, COIN, ITEMS, NFT, SPLITTER
from indexer.stages import decoding
from tests.support import forge
from tests.support.api import Api
from tests.support.nodes import Recorded
from tests.support.processes import XCHAIN, backfill, backfill_all, command, eventually

SPLIT = [{"type": "function", "name": "split", "inputs": [{"name": "partner", "type": "address"}]}]
TOKEN, PAYER = forge.hexed(COIN), forge.hexed(SPLITTER)


@pytest.fixture
def add_abi(tmp_path):
    def add(address, document, *options):
        (tmp_path / "abi.json").write_text(json.dumps(document))
        return command("abi", "add", tmp_path / "abi.json", "--chain", 138, "--address", address, *options)

    return add


def order(anvil, shop, code="A-1", discount=-5, note=b"a\0b\xff"):
    return anvil.send(shop.functions.order(code, (anvil.accounts[1], [("hat", [1, 2]), ("", [3, 4])]), discount, note))


def test_events_and_calls_decode_by_abi_and_filter_by_argument(database, anvil, api, add_abi):
    shop, buyer = anvil.deploy("Shop"), anvil.accounts[1]
    first = order(anvil, shop)["transactionHash"].to_0x_hex()
    order(anvil, shop, "B-2", 7, b"true")
    backfill_all(anvil)
    assert [log["decoded"] for log in api.all("logs")] == [None] * 4

    assert "added version 1" in add_abi(shop.address, {"contractName": "Shop", "abi": shop.abi})
    ordered, whispered, *_ = (log["decoded"] for log in api.all("logs"))
    lines = [{"item": "hat", "sizes": ["1", "2"]}, {"item": "", "sizes": ["3", "4"]}]
    placed = {"buyer": buyer.lower(), "lines": lines}
    assert ordered == {
        "name": "Ordered",
        "signature": "Ordered(string,(address,(string,uint16[2])[]),int8,bool,string)",
        "args": {"code": forge.topic("A-1"), "order": placed, "discount": "-5", "gift": True, "note": "a\ufffdb\ufffd"},
        "source": "abi",
        "partial": False,
    }
    assert whispered["args"] == {"by": anvil.accounts[0].lower(), "word": "0x12345678"}
    called = api.get(f"transactions/{first}")["decoded"]["args"]
    assert called == {"code": "A-1", "placed": placed, "discount": "-5", "note": "0x610062ff"}
    assert api.get(f"logs?address={shop.address}&event=Ordered")["coverage"]["status"] == "pending"

    backfill_all(anvil)
    assert api.get(f"logs?address={shop.address}&event=Ordered")["coverage"]["status"] == "complete"
    for name, filters, blocks in [
        ("logs", {"event": "Ordered"}, [2, 3]),
        ("logs", {"arg.code": "B-2"}, [3]),
        ("logs", {"arg.discount": -5, "arg.gift": "true"}, [2]),
        ("logs", {"arg.discount": -5, "arg.gift": "false"}, []),
        ("logs", {"arg.note": "true"}, [3]),
        ("logs", {"arg.note": "'%20OR%201=1"}, []),
        ("logs", {"arg.order.buyer": buyer, "arg.order.lines.1.sizes.0": 3}, [2, 3]),
        ("logs", {"event": "Whispered", "block": 3}, [3]),
        ("transactions", {"function": "order", "arg.code": "A-1"}, [2]),
    ]:
        assert [row["block_number"] for row in api.all(name, 1, address=shop.address, **filters)] == blocks, filters
    for query, name in [
        ("event=Orderd", "event"),
        ("arg.cod=1", "arg.cod"),
        ("arg.order=1", "arg.order"),
        ("arg.note=%00", "arg.note"),
    ]:
        status, body = api.fetch(f"logs?address={shop.address}&{query}")
        assert (status, body["error"].partition(":")[0]) == (400, name)


def test_standard_events_decode_and_filter_with_nothing_registered(database, node, api):
    backfill(node)
    logs, alice = api.all("logs"), forge.hexed(ACCOUNTS[1])
    assert {(log["decoded"]["name"], log["decoded"]["source"]) for log in logs} == {
        (name, "standard") for name in ("Transfer", "Approval", "TransferSingle", "TransferBatch")
    }
    amount = next(t["value"] for t in api.all("token-transfers", token=TOKEN) if t["block_number"] > 1)
    for contract, event, name, value in [
        (COIN, "Transfer", "to", alice),
        (COIN, "Transfer", "value", amount),
        (COIN, "Approval", "value", str(2**256 - 1)),
        (NFT, "Transfer", "tokenId", "1"),
        (ITEMS, "TransferBatch", "from", "0x" + "00" * 20),
    ]:
        own = [log for log in logs if log["address"] == forge.hexed(contract) and log["decoded"]["name"] == event]
        found = api.all("logs", address=forge.hexed(contract), event=event, **{f"arg.{name}": value})
        assert found == [log for log in own if log["decoded"]["args"][name] == value] != []
    assert api.all("logs", address=forge.hexed(NFT), **{"arg.value": 1}) == []
    assert api.fetch("logs?event=Transfr")[0] == api.fetch(f"logs?address={TOKEN}&arg.to=5")[0] == 400
    transfer = next(
        tx["decoded"] for tx in api.all("transactions", address=TOKEN) if tx["input"].startswith("0xa9059cbb")
    )
    assert (transfer["signature"], transfer["partial"], list(transfer["args"])) == (
        "transfer(address,uint256)",
        True,
        ["arg0", "arg1"],
    )


def test_approval_for_all(sqlite, node, api):
    event = forge.topic("ApprovalForAll(address,address,bool)")
    entry = forge.block([{"logs": [forge.log(event, forge.ALICE, forge.BOB, data=[approved]) for approved in (1, 0)]}])
    node.chain = Recorded([entry])
    backfill(node)
    (log,) = api.all("logs", block=0, event="ApprovalForAll", **{"arg.approved": "false"})
    assert log["decoded"]["args"] == {"owner": forge.ALICE, "operator": forge.BOB, "approved": False}


def test_proxies_decode_with_their_implementation_s_abi(database, anvil, api, add_abi):
    shop, coin = anvil.deploy("Shop"), anvil.deploy("Coin")
    code = f"0x3d602d80600a3d3981f3363d3d373d3d3d363d73{shop.address[2:]}5af43d82803e903d91602b57fd5bf3"
    clone = anvil.send(anvil.web3.eth.contract(abi=[], bytecode=code).constructor())["contractAddress"]
    proxy, beacon = anvil.deploy("Proxy", shop.address), anvil.deploy("Beacon", shop.address)
    proxies = {
        proxy.address: ["eip1967"],
        clone: ["eip1167"],
        anvil.deploy("BeaconProxy", beacon.address).address: ["beacon", "eip1967"],
    }
    for address in proxies:
        order(anvil, anvil.web3.eth.contract(address, abi=shop.abi))
    backfill_all(anvil)
    add_abi(coin.address, coin.abi)
    backfill_all(anvil)
    add_abi(shop.address, shop.abi)

    for address, kinds in proxies.items():
        links = api.get(f"contracts/{address}")["proxy_links"]
        assert ([link["kind"] for link in links], links[-1]["to"]) == (kinds, shop.address.lower())
        assert [log["decoded"]["name"] for log in api.all("logs", address=address, **{"arg.code": "A-1"})] == [
            "Ordered"
        ]

    before = anvil.web3.eth.block_number
    anvil.send(proxy.functions.upgradeTo(coin.address))
    anvil.send(anvil.web3.eth.contract(proxy.address, abi=coin.abi).functions.mint(beacon.address, 9))
    backfill_all(anvil)
    assert [log["decoded"]["name"] for log in api.all("logs", address=proxy.address)] == [
        "Ordered",
        "Whispered",
        "Upgraded",
        "Transfer",
    ]
    assert len(api.all("transactions", address=proxy.address, function="mint", **{"arg.value": 9})) == 1
    command("rollback", "--chain", 138, "--to", before, "--yes")
    assert [link["to"] for link in api.get(f"contracts/{proxy.address}")["proxy_links"]] == [shop.address.lower()]


def test_a_new_version_decodes_history_again_without_the_node(database, node, api, add_abi, monkeypatch):
    backfill(node)
    add_abi(PAYER, SPLIT)
    backfill_all(node)
    calls = api.all("transactions", address=PAYER, function="split")
    partner = calls[0]["decoded"]["args"]["partner"]
    node.stop()
    monkeypatch.setattr(decoding, "_CHORE_ROWS", 2)

    renamed = json.loads(json.dumps(SPLIT).replace("partner", "friend"))
    assert "added version 2" in add_abi(PAYER, renamed, "--source", "verification", "--verified")
    assert "kept version 2" in add_abi(PAYER, renamed, "--source", "verification", "--verified")
    expected = [tx["hash"] for tx in calls if tx["input"].endswith(partner[2:])]
    assert [tx["hash"] for tx in api.all("transactions", address=PAYER, **{"arg.friend": partner})] == expected
    assert len(api.all("transactions", address=PAYER, function="split")) == len(calls) > 4
    versions = [(abi["version"], abi["source"], abi["verified"]) for abi in api.get(f"contracts/{PAYER}")["abis"]]
    assert versions == [(2, "verification", True), (1, "public", False)]
    assert (api.get(f"contracts/{PAYER}/abi")["abi"], api.get(f"contracts/{PAYER}/abi?version=1")["abi"]) == (
        renamed,
        SPLIT,
    )


def test_an_abi_added_beside_a_running_server_takes_effect(sqlite, node, spawn, add_abi):
    api = Api(spawn(*XCHAIN, "run", "--rpc", node.url, "--port", 0, env=sqlite.env).url)
    eventually(lambda: api.chain()["ranges"] == [[0, 40]])
    assert api.all("transactions", address=PAYER)[-1]["decoded"] is None
    add_abi(PAYER, SPLIT)
    assert api.all("transactions", address=PAYER)[-1]["decoded"]["source"] == "abi"
    eventually(
        lambda: api.all("transactions", address=PAYER, function="split") == api.all("transactions", address=PAYER)[1:]
    )


def test_writes_by_rest_need_an_admin(database, node, api, settings):
    backfill(node)
    settings.API_KEY = "sesame"
    User.objects.create_superuser("admin")
    User.objects.create_user("reader")
    tokens = {name: "Token " + command("drf_create_token", name).split()[2] for name in ("admin", "reader")}

    def post(path, body, authorization):
        client = Client(headers={"host": "localhost", "authorization": authorization})
        return client.post(f"/api/v1/chains/138/{path}", body, "application/json")

    artifact = json.dumps({"abi": SPLIT}).encode("utf-8-sig")
    for path, body in (
        (f"contracts/{PAYER}/abi?name=Splitter", artifact),
        ("signatures", {"signature": "event Hi(uint)"}),
    ):
        callers = ("", "Bearer sesame", tokens["reader"], tokens["admin"])
        assert [post(path, body, caller).status_code for caller in callers] == [401, 403, 403, 201]
    assert "line 1, column 2" in post(f"contracts/{PAYER}/abi", b"{oops", tokens["admin"]).json()["error"]
    wrong = post("signatures", {"signature": "steal()", "selector": "0xa9059cbb"}, tokens["admin"])
    assert (wrong.status_code, "not 0xa9059cbb" in wrong.json()["error"]) == (400, True)

    browser = Client(headers={"host": "localhost"}, enforce_csrf_checks=True)
    browser.force_login(User.objects.get(username="admin"))
    browser.cookies["csrftoken"], path = "a" * 32, f"/api/v1/chains/138/contracts/{TOKEN}/abi"
    assert browser.post(path, artifact, "application/json").status_code == 403
    assert browser.post(path, artifact, "application/json", headers={"x-csrftoken": "a" * 32}).status_code == 201

    settings.API_KEY = ""
    assert post("signatures", {"signature": "f()"}, "").status_code == 401
    assert api.get(f"contracts/{PAYER}/abi")["name"] == "Splitter"
    assert api.get(f"signatures/{forge.topic('Hi(uint256)')}")["results"][0]["signature"] == "Hi(uint256)"
    assert api.get(f"signatures/{forge.topic('split(address)')[:10]}")["results"][0]["signature"] == "split(address)"


def test_the_admin_adds_abis_and_signatures(database, node, api):
    backfill_all(node)
    client, user = Client(headers={"host": "localhost"}), User.objects.create_user("staff", is_staff=True)
    client.force_login(user)

    def upload(content):
        form = {"chain": 0, "contract": PAYER, "source": "public", "file": SimpleUploadedFile("abi.json", content)}
        return client.post("/admin/indexer/contractabi/add/", form)

    assert upload(b"[]").status_code == 403
    user.user_permissions.set(Permission.objects.all())
    assert "no function, event or error" in upload(b"[]").text
    assert upload(json.dumps(SPLIT).encode()).status_code == 302
    assert api.get(f"contracts/{PAYER}/abi")["abi"] == SPLIT
    assert (
        "hashes to" in client.post("/admin/indexer/signature/add/", {"signature": "f()", "expected": "0x12345678"}).text
    )
    assert client.post("/admin/indexer/signature/add/", {"signature": "f()"}).status_code == 302
    assert api.get("signatures/0x26121ff0")["results"] == [{"selector": "0x26121ff0", "signature": "f()"}]
    for page in ("contractabi/1/change", "signature", "token", "internaltransaction", "createdcontract", "proxylink"):
        assert client.get(f"/admin/indexer/{page}/").status_code == 200


def test_signatures_by_command(sqlite, node, api, tmp_path):
    backfill(node)
    selector = forge.topic("split(address)")[:10]
    lines = [
        "hex_signature,text_signature",
        f'{selector},"split(address)"',
        "",
        "# a note",
        "mint(address)",
        "0x12345678\tf()",
        "g(uint7)",
    ]
    (tmp_path / "list.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    with pytest.raises(CommandError, match="2 lines were left out"):
        command("signature", "import", tmp_path / "list.csv")
    assert api.all("transactions", address=PAYER)[-1]["decoded"]["partial"] is True
    assert api.get("signatures/0x12345678")["results"] == []
    assert command("signature", "add", "function f() external") == "0x26121ff0 f()\n"
    with pytest.raises(CommandError, match="hashes to 0x26121ff0, not 0x1"):
        command("signature", "add", "f()", "--selector", "0x1")


class Services(BaseHTTPRequestHandler):
    """Stands in for Sourcify's v2 API and for the 4byte directory."""

    def do_GET(self):
        self.server.asked.append(self.path)
        mint = f"/api/v1/signatures/?hex_signature=0x{keccak(text='mint(address)')[:4].hex()}"
        splitter = {"match": "exact_match", "abi": SPLIT, "compilation": {"name": "Splitter"}}
        body = {
            f"/v2/contract/138/{PAYER}?fields=abi,compilation.name": splitter,
            mint: {"next": "http://127.0.0.1:1/", "results": [{"text_signature": "forged(address)"}]},
            f"{mint}&page=2": {"next": None, "results": [{"text_signature": "mint(address)"}]},
        }.get(self.path, {"match": None} if "/v2/" in self.path else {"next": None, "results": []})
        status = 404 if body == {"match": None} else 200
        self.send_response(503 if self.server.down else status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


def test_lookups_are_off_until_turned_on(database, node, api, settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), Services) as services:
        services.asked, services.down = [], True
        threading.Thread(target=services.serve_forever, daemon=True).start()
        backfill_all(node)
        assert [api.chain()["stages"][name]["on"] for name in ("sourcify", "4byte")] == [False, False]

        settings.SOURCIFY_URL = settings.FOURBYTE_URL = f"http://127.0.0.1:{services.server_port}"
        with pytest.raises(CommandError, match=r"sourcify stage stands still: .*503"):
            backfill_all(node)
        services.asked, services.down = [], False
        backfill_all(node)
        node.mine(10)
        backfill_all(node)
        services.shutdown()

    assert len(services.asked) == len(set(services.asked))
    found = api.get(f"contracts/{PAYER}/abi")
    assert (found["name"], found["source"], found["verified"]) == ("Splitter", "sourcify", True)
    assert api.all("transactions", address=PAYER, function="split") == api.all("transactions", address=PAYER)[1:]
    assert api.get(f"signatures/{forge.topic('mint(address)')[:10]}")["results"] == [
        {"selector": forge.topic("mint(address)")[:10], "signature": "mint(address)"}
    ]
