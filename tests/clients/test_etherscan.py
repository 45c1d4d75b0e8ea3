"""The Etherscan API, compared with what anvil says."""

import hypothesis
from django.test import Client
from eth_account import Account
from hypothesis import strategies as st

from explorer_api.etherscan.proxy import METHODS
from explorer_api.etherscan.view import ACTIONS
from tests.clients.asking import APPROVAL, ON_SQLITE, TRANSFER, ask, columns, rest, result
from tests.support import forge
from tests.support.processes import backfill_all

NOBODY, STRANGER = "0x" + "00" * 20, "0x" + "12" * 20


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
