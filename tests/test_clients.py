"""One chain on anvil, read through a real server by other people's clients, and compared with what anvil says."""

import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode, urljoin, urlsplit

import hypothesis
import jsonschema
import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import resolve
from eth_account import Account
from hypothesis import strategies as st

from explorer_api.etherscan.proxy import METHODS
from explorer_api.etherscan.view import ACTIONS
from explorer_api.views.base import ROUTES
from tests.support import forge
from tests.support.anvil import Anvil, foundry
from tests.support.api import Api
from tests.support.processes import ROOT, XCHAIN, Process, backfill_all, command

KEY = {"authorization": "Bearer sesame"}
NOBODY, STRANGER = "0x" + "00" * 20, "0x" + "12" * 20
TRANSFER, APPROVAL = (forge.topic(f"{name}(address,address,uint256)") for name in ("Transfer", "Approval"))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    with ExitStack() as started:

        def spawn(*arguments, **options):
            return started.enter_context(Process(arguments, folder, **options))

        anvil = Anvil(spawn)
        coin, cards, items, machine = (anvil.deploy(name) for name in ("Coin", "Cards", "Items", "Machine"))
        alice, bob, carol = anvil.accounts[:3]
        anvil.send(coin.functions.mint(alice, 2**200))
        paid = anvil.send(coin.functions.transfer(bob, 5))
        anvil.send(coin.functions.approve(carol, 9), sender=1)
        for owner, card in ((bob, 77), (alice, 2**255), (bob, 5), (carol, 5)):
            anvil.send(cards.functions.give(owner, card))
        anvil.send(items.functions.mintBatch(alice, [1, 2], [10, 20]))
        anvil.send(items.functions.send(bob, 2, 3))
        failed = anvil.send(coin.functions.transfer(alice, 6), sender=1)
        ran = anvil.send(machine.functions.run(carol), value=100)
        (folder / "Coin.json").write_text(json.dumps(coin.abi))
        receipts = {"paid": paid, "failed": failed, "ran": ran}
        addresses = {"coin": coin, "cards": cards, "items": items, "machine": machine}
        yield SimpleNamespace(
            anvil=anvil, spawn=spawn, folder=folder, alice=alice.lower(), bob=bob.lower(), carol=carol.lower(),
            **{name: contract.address.lower() for name, contract in addresses.items()},
            **{name: receipt["transactionHash"].to_0x_hex() for name, receipt in receipts.items()},
            entries=list(anvil.entries()), abi=coin.abi,
        )  # fmt: skip


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def served(request, world, _factory, django_db_blocker):
    """The world, with its index and a server that wants a key."""
    with django_db_blocker.unblock(), _factory.database(request.param, world.folder) as database:
        backfill_all(world.anvil, "--to", 0)
        command("abi", "add", world.folder / "Coin.json", "--chain", 138, "--address", world.coin, "--name", "Coin")
        backfill_all(world.anvil, "--workers", 1)
        with Process(
            (*XCHAIN, "serve", "--port", 0), world.folder, database.env | {"SYNC_API_KEY": "sesame"}
        ) as server:
            yield SimpleNamespace(**vars(world), database=database, server=server, url=server.url)


ON_SQLITE = pytest.mark.parametrize("served", ["sqlite"], indirect=True)


def ask(served, name, **given):
    module, action = name.split(".")
    query = urlencode({"chainid": 138, "module": module, "action": action, "apikey": "sesame"} | given)
    with urllib.request.urlopen(f"{served.url}/v2/api?{query}") as reply:
        return json.load(reply)


def result(served, name, **given):
    body = ask(served, name, **given)
    assert (body["status"], body["message"]) == ("1", "OK"), body
    return body["result"]


def rest(served, path):
    status, body = Api(served.url).fetch(path, **KEY)
    assert status == 200, body
    return body


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_txlist_has_what_the_node_has(served):
    expected = [
        {
            **{name: str(int(tx[name], 16)) for name in ("blockNumber", "nonce", "transactionIndex", "value", "gas")},
            **{name: str(int(receipt[name], 16)) for name in ("gasUsed", "cumulativeGasUsed")},
            **{name: tx[name] or "" for name in ("hash", "blockHash", "from", "to", "input")},
            "timeStamp": str(int(block["timestamp"], 16)),
            "gasPrice": str(int(receipt["effectiveGasPrice"], 16)),
            "isError": str(1 - int(receipt["status"], 16)),
            "txreceipt_status": receipt["status"][2:],
            "contractAddress": receipt["contractAddress"] or "",
            "confirmations": str(len(served.entries) - int(block["number"], 16)),
            "methodId": tx["input"][:10],
        }
        for block, receipts in served.entries
        for tx, receipt in zip(block["transactions"], receipts, strict=True)
        if served.coin in (tx["to"], receipt["contractAddress"])
    ]
    rows = result(served, "account.txlist", address=served.coin.upper(), page=0, offset=10000, endblock=99999999)
    names = [row.pop("functionName") for row in rows]
    assert (rows, names[:3]) == (
        expected,
        ["", "mint(address to, uint256 value)", "transfer(address to, uint256 value)"],
    )

    def hashes(**given):
        return [row["hash"] for row in result(served, "account.txlist", **given)]

    every = [row["hash"] for row in expected]
    assert hashes(address=served.coin, page=2, offset=2) == every[2:4]
    assert hashes(address=served.coin, page=2, offset=3, sort="desc") == every[1::-1]
    assert hashes(address=served.coin, startBlock=5, EndBlock=6, unknown=1) == every[1:3]
    assert hashes(**{"from": served.bob}, to=served.coin, fromto_opr="and") == every[3:]
    assert hashes(**{"from": served.bob}, to=served.machine, fromto_opr="or") == [*every[3:], served.ran]


def test_token_transfers_and_internal_transactions(served):
    alice, bob, carol, machine = served.alice, served.bob, served.carol, served.machine
    rows = result(served, "account.tokentx", address=alice)
    assert columns(rows, "from", "to", "value", "contractAddress", "tokenName", "tokenSymbol", "tokenDecimal") == [
        (*move, served.coin, "Test Coin", "COIN", "6") for move in ((NOBODY, alice, str(2**200)), (alice, bob, "5"))
    ]
    assert result(served, "account.tokentx", address=bob, contractaddress=served.coin) == rows[1:]
    assert rows[1]["gasUsed"] == str(served.anvil.web3.eth.get_transaction_receipt(served.paid)["gasUsed"])
    assert columns(result(served, "account.tokennfttx", address=bob), "to", "tokenID") == [
        (bob, "77"), (bob, "5"), (carol, "5")
    ]  # fmt: skip
    items = result(served, "account.token1155tx", contractaddress=served.items)
    assert columns(items, "tokenID", "tokenValue") == [("1", "10"), ("2", "20"), ("2", "3")]
    assert "tokenDecimal" not in items[0]

    inner = result(served, "account.txlistinternal", txhash=served.ran)
    assert columns(inner, "type", "value", "isError", "traceId") == [
        ("call", "1", "0", "0"), ("call", "10", "1", "1"), ("call", "4", "1", "1_0_0"), ("create", "2", "0", "2"),
        (inner[4]["type"], "3", "0", "3"), ("self-destruct", "3", "0", "4_0"),
    ]  # fmt: skip
    assert result(served, "account.txlistinternal", startblock=0, endblock="latest") == inner
    assert [row["value"] for row in result(served, "account.txlistinternal", address=carol)] == ["1", "4", "3"]
    child = inner[3]["contractAddress"]
    made = result(served, "contract.getcontractcreation", contractaddresses=f"{served.coin},{child},{STRANGER}")
    deployment = served.entries[1][0]["transactions"][0]
    assert columns(made, "contractAddress", "contractCreator", "txHash", "contractFactory") == [
        (served.coin, alice, deployment["hash"], ""), (child, alice, served.ran, machine)
    ]  # fmt: skip
    assert made[0]["creationBytecode"] == deployment["input"]
    assert served.anvil.rpc("eth_getCode", child, "latest")[2:] in made[1]["creationBytecode"]
    assert rest(served, f"contracts/{child}")["creation"]["factory"] == machine


def test_logs_are_those_of_eth_getlogs(served):
    def ours(**given):
        rows = ask(served, "logs.getLogs", **given)["result"]
        return [row | {name: row[name].ljust(3, "0") for name in ("logIndex", "transactionIndex")} for row in rows]

    def nodes(**given):
        return served.anvil.rpc("eth_getLogs", {"fromBlock": "0x0"} | given)

    bob, names = (
        forge.word(served.bob),
        ("address", "topics", "data", "blockNumber", "blockHash", "logIndex", "transactionHash"),
    )
    either = sorted(
        nodes(topics=[None, bob]) + nodes(topics=[None, None, bob]), key=lambda log: int(log["blockNumber"], 16)
    )
    for given, expected in (
        ({"address": served.coin}, nodes(address=served.coin)),
        ({"topic0": TRANSFER, "fromBlock": 6, "toBlock": 9}, nodes(topics=[TRANSFER], fromBlock="0x6", toBlock="0x9")),
        ({"topic0": TRANSFER, "topic2": bob, "topic0_2_opr": "and"}, nodes(topics=[TRANSFER, None, bob])),
        ({"topic3": forge.word(5), "address": served.cards}, nodes(topics=[None, None, None, forge.word(5)])),
        ({"topic1": bob, "topic2": bob, "topic1_2_opr": "or"}, either),
        ({"topic0": APPROVAL, "topic1": bob, "topic2": bob, "topic1_2_opr": "or"}, nodes(topics=[APPROVAL])),
    ):
        assert columns(ours(**given), *names) == columns(expected, *names) != [], given


def test_balances_tokens_blocks_and_gas(served):
    eth, alice, bob = served.anvil.web3.eth, served.alice, served.bob
    wei = {who: str(int(served.anvil.rpc("eth_getBalance", who, "latest"), 16)) for who in (alice, bob)}
    assert result(served, "account.balance", address=alice, tag="latest") == wei[alice]
    assert columns(result(served, "account.balancemulti", address=f"{alice},{bob}"), "account", "balance") == list(
        wei.items()
    )
    assert result(served, "account.balancehistory", address=bob, blockno=1) == str(10**22)
    assert result(served, "account.tokenbalance", address=bob, contractaddress=served.coin) == "5"
    assert result(served, "account.tokenbalancehistory", address=bob, contractaddress=served.coin, blockno=5) == "0"
    assert result(served, "account.addresstokenbalance", address=bob) == [
        {
            "TokenAddress": served.coin,
            "TokenName": "Test Coin",
            "TokenSymbol": "COIN",
            "TokenQuantity": "5",
            "TokenDivisor": "6",
        }
    ]
    coin = {"contractaddress": served.coin}
    assert (
        result(served, "stats.tokensupply", **coin)
        == result(served, "token.tokeninfo", **coin)[0]["totalSupply"]
        == str(2**200)
    )
    assert result(served, "token.tokenholderlist", page=2, offset=1, **coin) == [
        {"TokenHolderAddress": bob, "TokenHolderQuantity": "5"}
    ]
    counts = [
        result(served, "token.tokenholdercount", contractaddress=t) for t in (served.coin, served.cards, served.items)
    ]
    assert counts == ["2", "3", "2"]

    assert result(served, "transaction.getstatus", txhash=served.failed) == {
        "isError": "1",
        "errDescription": "balance too low",
    }
    assert result(served, "transaction.getstatus", txhash=served.paid) == {"isError": "0", "errDescription": ""}
    statuses = [
        result(served, "transaction.gettxreceiptstatus", txhash=h) for h in (served.failed, served.paid, TRANSFER)
    ]
    assert statuses == [{"status": status} for status in ("0", "1", "")]

    miner = eth.get_block(6)["miner"]
    earned = [str(eth.get_balance(miner, n) - eth.get_balance(miner, n - 1)) for n in (15, 14, 6)]
    assert result(served, "block.getblockreward", blockno=6)["blockReward"] == earned[2] != "0"
    assert [row["blockReward"] for row in result(served, "account.getminedblocks", address=miner, offset=2)] == earned[
        :2
    ]
    last = eth.get_block("latest")
    assert result(served, "block.getblocknobytime", timestamp=last["timestamp"], closest="before") == "15"
    oracle = result(served, "gastracker.gasoracle")
    next_base_fee = eth.fee_history(1, "latest")["baseFeePerGas"][-1]
    assert (oracle["LastBlock"], served.anvil.web3.to_wei(oracle["suggestBaseFee"], "gwei")) == ("15", next_base_fee)
    assert float(oracle["suggestBaseFee"]) < float(oracle["SafeGasPrice"]) <= float(oracle["FastGasPrice"])


def test_an_address_by_rest(served):
    summary = rest(served, f"addresses/{served.bob}")
    assert summary["ether"]["balance"] == str(int(served.anvil.rpc("eth_getBalance", served.bob, "latest"), 16))
    assert [summary[name] for name in ("nonce", "is_contract", "first_block", "last_block")] == ["2", False, 6, 14]
    coin = rest(served, f"addresses/{served.coin}")
    assert (coin["is_contract"], coin["name"], coin["token"]["symbol"], coin["creation"]["creator"]) == (
        True,
        "Coin",
        "COIN",
        served.alice,
    )
    assert rest(served, f"addresses/{served.bob}/balance?block=1")["balance"] == str(10**22)
    history = rest(served, f"addresses/{served.carol}/history?order=asc")["results"]
    assert columns(history, "type", "value", "token_id") == [
        ("token_transfer", "1", "5"), ("internal_transaction", "1", None), ("internal_transaction", "3", None)
    ]  # fmt: skip
    for token, expected in (
        (served.cards, [("5", served.carol, "1"), ("77", served.bob, "1"), (str(2**255), served.alice, "1")]),
        (served.items, [("1", served.alice, "10"), ("2", served.bob, "3"), ("2", served.alice, "17")]),
    ):
        rows, page = [], {"next": f"tokens/{token}/nfts?limit=1"}
        while page["next"]:
            rows += (page := rest(served, page["next"]))["results"]
        assert columns(rows, "token_id", "owner", "balance") == expected
    assert len(rest(served, f"token-transfers?token={served.cards}&token_id=5")["results"]) == 2


@ON_SQLITE
def test_refusals_keep_etherscan_s_wording(served):
    window = "Result window is too large, PageNo x Offset size must be less than or equal to 10000"
    for name, given, message, expected in (
        ("account.txlist", {"address": STRANGER}, "No transactions found", []),
        ("account.tokennfttx", {"address": STRANGER}, "No transactions found", []),
        ("account.txlistinternal", {"txhash": TRANSFER}, "No transactions found", []),
        ("logs.getLogs", {"address": STRANGER}, "No records found", []),
        ("contract.getcontractcreation", {"contractaddresses": STRANGER}, "No data found", []),
        ("account.txlist", {"address": STRANGER, "page": 2, "offset": 5001}, window, None),
        ("account.txlist", {"address": "0x12"}, "NOTOK", "Error! Invalid address format"),
        ("account.txlist", {}, "NOTOK", "Error! Invalid address format"),
        ("account.txlost", {}, "NOTOK", "Error! Missing Or invalid Action name"),
        ("proxy.anvil_reset", {}, "NOTOK", "Error! Missing Or invalid Action name"),
        ("account.balance", {"apikey": "sesam"}, "NOTOK", "Invalid API Key"),
        ("contract.getabi", {"address": served.cards}, "NOTOK", "Contract source code not verified"),
    ):
        assert ask(served, name, **given) == {"status": "0", "message": message, "result": expected}, name
    assert ask(served, "account.balance", chainid=1)["result"].startswith("Missing or unsupported chainid parameter")
    assert "does not verify" in ask(served, "contract.verifysourcecode")["result"]
    assert ask(served, "proxy.eth_getCode", address="0x")["error"]["code"] == -32602
    (source,) = result(served, "contract.getsourcecode", address=served.cards)
    assert (source["SourceCode"], source["ABI"]) == ("", "Contract source code not verified")
    assert rest(served, "/v2/chainlist")["result"][0]["apiurl"] == f"{served.url}/v2/api?chainid=138"


@hypothesis.given(data=st.data())
def test_any_parameters_get_an_envelope(served, data):
    odd = st.sampled_from(["", "0", "-1", "1", "latest", "or", "0x", "9" * 78, "\0", "²", "[{", TRANSFER]) | st.text(
        max_size=4
    )
    addresses = st.sampled_from([served.alice, served.coin, served.cards, served.items, NOBODY])
    names = "tag page offset sort startblock endblock fromBlock topic0 topic1 topic0_1_opr from to data accessList id"
    usual = {"address": addresses, "contractaddress": addresses, "txhash": st.just(served.failed)}
    usual |= dict.fromkeys(["blockno", "timestamp", "position"], st.integers(0, 20) | st.integers(0, 2**70))
    given = data.draw(st.fixed_dictionaries(usual)) | data.draw(
        st.dictionaries(st.sampled_from([*names.split(), *usual]), odd, max_size=2)
    )
    actions = [f"{module}.{name}" for module, own in (ACTIONS | {"proxy": METHODS}).items() for name in own]
    body = ask(served, data.draw(st.sampled_from(actions)), **given)
    assert set(body) in ({"status", "message", "result"}, {"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})


def test_a_transaction_is_passed_on_once_that_is_enabled(sqlite, anvil, settings):
    backfill_all(anvil, "--core-only")
    account = Account.create()
    anvil.rpc("anvil_setBalance", account.address, hex(10**18))
    signed = account.sign_transaction(
        {"to": anvil.accounts[1], "gas": 21000, "gasPrice": 10**10, "nonce": 0, "chainId": 138}
    )
    form = {"module": "proxy", "action": "eth_sendRawTransaction", "hex": signed.raw_transaction.to_0x_hex()}
    client = Client(headers={"host": "localhost"}, enforce_csrf_checks=True)
    assert client.post("/v2/api", form).json()["error"]["code"] == -32601
    assert anvil.rpc("eth_getTransactionByHash", signed.hash.to_0x_hex()) is None
    settings.API_SENDS_TRANSACTIONS = True
    assert client.post("/v2/api", form).json() == {"jsonrpc": "2.0", "id": 1, "result": signed.hash.to_0x_hex()}
    assert anvil.web3.eth.wait_for_transaction_receipt(signed.hash, poll_latency=0.005)["status"] == 1


@ON_SQLITE
def test_cast_reads_an_abi_and_a_creation(served, tmp_path):
    url = f"{served.url}/chains/138/api"
    (tmp_path / "foundry.toml").write_text(f'[etherscan]\nxchain = {{ key = "sesame", chain = 138, url = "{url}" }}\n')

    def cast(*arguments):
        process = Process((foundry("cast", "clients"), *arguments), tmp_path, {"HOME": str(tmp_path)}).finish()
        return process.returncode, process.output

    code, interface = cast("interface", served.coin, "--chain", 138)
    assert (code, "interface Coin" in interface, "function mint(address to, uint256 value)" in interface) == (
        0,
        True,
        True,
    ), interface
    created = cast("creation-code", served.coin, "--rpc-url", served.anvil.url)
    assert created == (0, served.entries[1][0]["transactions"][0]["input"] + "\n")
    explorer = ("--chain", 138, "--explorer-api-url", url, "--explorer-url", served.url, "--etherscan-api-key")
    assert "not verified" in cast("source", served.cards, *explorer, "sesame")[1]
    assert "invalid api key" in cast("source", served.cards, *explorer, "wrong")[1].lower()


@ON_SQLITE
def test_ethers_gets_from_it_what_it_gets_from_the_node(served):
    if not (shutil.which("node") and (ROOT / ".cache/clients/node_modules/ethers").exists()):
        pytest.skip("needs ethers: npm install --prefix .cache/clients ethers")
    script = (ROOT / "tests/support/ethers_client.mjs", ROOT / ".cache/clients", served.url, served.anvil.url)
    process = served.spawn("node", *script, served.coin, served.alice, served.paid).finish()
    assert process.returncode == 0, process.output
    answers = json.loads(process.output)
    assert answers["ours"] == answers["nodes"]
    assert (answers["ours"]["coins"], answers["ours"]["reason"]) == (str(2**200 - 5), "balance too low")
    assert (len(answers["history"]), answers["nothing"]) == (13, [[], [], None])
    assert "does not send transactions" in answers["refusal"]


# SELECTs, with the caches of ABIs warm. Every list is asked for in one page.
QUERIES = {
    "/api/v1/chains": 2,
    "": 2,
    "reorgs": 3,
    "blocks": 3,
    "blocks?address={miner}": 3,
    "blocks/6": 2,
    "block-by-time?timestamp=4000000000": 4,
    "transactions": 4,
    "transactions?address={alice}": 4,
    "transactions?address={coin}&function=transfer&arg.to={bob}": 6,
    "transactions/{paid}": 6,
    "transactions/{ran}/trace": 5,
    "logs": 4,
    "logs?address={cards}&topic2={bob}": 5,
    "logs?address={coin}&arg.to={bob}": 5,
    "token-transfers?address={alice}": 3,
    "withdrawals": 3,
    "internal-transactions?address={carol}": 3,
    "created-contracts": 3,
    "addresses/{coin}": 7,
    "addresses/{alice}/balance": 1,
    "addresses/{alice}/history": 5,
    "addresses/{alice}/tokens": 4,
    "tokens": 3,
    "tokens/{coin}": 4,
    "tokens/{coin}/holders": 5,
    "tokens/{cards}/nfts": 4,
    "tokens/{coin}/balances/{bob}": 4,
    "tokens/{cards}/owners/5": 4,
    "balance-corrections": 3,
    "contracts": 3,
    "contracts/{coin}": 6,
    "contracts/{coin}/abi": 2,
    "signatures/0xa9059cbb": 2,
    "search?q={paid}": 7,
    "search?q=coin": 13,
    "statistics?period=minute": 3,
    "statistics/logs?address={coin}": 4,
    "statistics/events": 5,
    "account.balance&address={alice}": 1,
    "account.balancemulti&address={alice},{bob}": 1,
    "account.txlist&address={alice}": 4,
    "account.txlistinternal&address={carol}": 3,
    "account.tokentx&address={alice}": 4,
    "account.tokenbalance&address={alice}&contractaddress={coin}": 4,
    "account.addresstokenbalance&address={alice}": 4,
    "account.getminedblocks&address={miner}": 4,
    "logs.getLogs&address={cards}": 3,
    "contract.getabi&address={coin}": 2,
    "contract.getsourcecode&address={coin}": 3,
    "contract.getcontractcreation&contractaddresses={coin}": 3,
    "transaction.getstatus&txhash={failed}": 6,
    "transaction.gettxreceiptstatus&txhash={failed}": 3,
    "block.getblocknobytime&timestamp=4000000000": 3,
    "block.getblockreward&blockno=6": 3,
    "token.tokeninfo&contractaddress={coin}": 3,
    "token.tokenholderlist&contractaddress={coin}": 5,
    "token.tokenholdercount&contractaddress={coin}": 5,
    "stats.tokensupply&contractaddress={coin}": 1,
    "gastracker.gasoracle": 4,
    "proxy.eth_blockNumber": 1,
}


def test_each_endpoint_fits_its_schema_and_takes_a_fixed_number_of_queries(served, api):
    served.database.use()
    counted, reached = {}, set()
    for name in QUERIES:
        path = name.format(**vars(served), miner=served.entries[1][0]["miner"])
        path = re.sub(r"^([a-z]+)\.", r"/v2/api?module=\1&action=", path)
        assert api.get(path).get("status") != "0", name
        with CaptureQueriesContext(connection) as queries:
            body = api.get(path)
        counted[name] = sum(query["sql"].startswith(("SELECT", "(SELECT")) for query in queries)
        if not path.startswith("/v2"):
            route = resolve(urlsplit(urljoin("/api/v1/chains/138/", path)).path).func.cls.route
            jsonschema.Draft202012Validator(route.returns).validate(body)
            reached.add(route.path)
    assert counted == QUERIES | ({"search?q=coin": 15} if served.database.url else {})
    assert reached == {path for path, route in ROUTES.items() if route.post is not route}


def test_schemathesis_finds_no_failure_and_no_reply_outside_the_schema(served, tmp_path):
    real = {
        "chain_id": [138],
        "block": ["0", "6", "15"],
        "hash": [served.paid, served.failed, served.ran],
        "address": [served.coin, served.cards, served.items, served.machine, served.bob],
        "holder": [served.alice, served.bob],
        "token_id": ["2", "5"],
        "selector": [TRANSFER],
    }
    (tmp_path / "schemathesis.toml").write_text(
        "".join(f"[dictionaries.{name}]\nvalues = {json.dumps(values)}\n" for name, values in real.items())
        + "[parameters]\n"
        + "".join(f'"path.{name}" = {{ dictionary = "{name}", probability = 0.95 }}\n' for name in real)
    )
    examples = int(os.environ.get("SCHEMATHESIS_EXAMPLES", 4))
    phases = "fuzzing" if examples <= 4 else "coverage,fuzzing"
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    run = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"), "run", f"{served.url}/api/v1/schema", f"--checks={checks}",
            "--header=Authorization: Bearer sesame", f"--phases={phases}", "--seed=1",
            "--generation-database=none",
            f"--max-examples={examples}", "--suppress-health-check=all", "--no-color",
        ],
        cwd=tmp_path, capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Traceback" not in served.server.output


@ON_SQLITE
def test_a_large_body_is_refused_before_it_is_read(served):
    def post(path, body=None, **headers):
        link = http.client.HTTPConnection(urlsplit(served.url).netloc, timeout=10)
        link.request("POST", path, body, headers)
        reply = link.getresponse()
        return reply.status, json.load(reply).get("code")

    abi = f"/api/v1/chains/138/contracts/{served.coin}/abi"
    assert post("/v2/api", **{"content-length": str(10**12)}) == (413, "too_large")
    assert post("/v2/api", iter([b"x" * 2**20] * 4)) == (413, "too_large")
    assert post(abi, b"x" * 2**22) == (401, "not_authenticated")
    assert post(abi, **{"content-length": str(34 * 2**20)}) == (413, "too_large")
