"""What has broken other indexers."""

import random

import pytest
from django.core.management import CommandError

from indexer.demo.node import Refusal
from indexer.models import Transaction
from tests.support import forge, shared
from tests.support.api import Api
from tests.support.databases import contents
from tests.support.forge import ALICE, BOB, log
from tests.support.nodes import Recorded
from tests.support.processes import backfill, command

TRANSFER = forge.topic("Transfer(address,address,uint256)")
RECEIPTS = "eth_getBlockReceipts"


@pytest.fixture
def index(database, node):
    def index(entry, chain_id=138):
        node.chain = Recorded([entry], chain_id)
        backfill(node, "--from", node.chain.head)
        command("verify")

    return index


def test_numbers_larger_than_their_column(index):
    chain_id, values = 3125659152, [2**256 - 1, 0, 2**63, 2**63 - 1, 10**18 + 1, 2**64]
    txs = [
        {"nonce": 2**64 - 1 - at, "gas": 2**63 - 1, "value": value, "gasPrice": value}
        for at, value in enumerate(values)
    ]
    txs[0]["logs"] = [log(TRANSFER, ALICE, BOB, data=[2**256 - 1])]
    entry = forge.block(txs, withdrawals=[2**64 - 1], chain_id=chain_id)
    index(entry, chain_id)

    api = Api(chain_id=chain_id)
    api.assert_has(**entry)
    assert api.all("transactions")[0]["v"] in ("6251318339", "6251318340")
    assert api.all("token-transfers")[0]["value"] == str(2**256 - 1)
    assert list(Transaction.objects.order_by("value").values_list("value", flat=True)) == sorted(values)
    assert Transaction.objects.filter(value__gt=2**63).count() == 2


def test_one_transfer_signature_three_layouts(index, api):
    logs = [
        log(TRANSFER, ALICE, BOB, data=[7]),
        log(TRANSFER, ALICE, BOB, 8),
        log(TRANSFER, data=[ALICE, BOB, 9]),
        log(TRANSFER, ALICE, BOB),
        log(TRANSFER, ALICE, BOB, 8, data=[1]),
        log(forge.topic("TransferSingle(address,address,address,uint256,uint256)"), ALICE, ALICE, BOB, data=[1]),
        log(),
    ]
    index(forge.block([{"logs": logs}]))

    assert len(api.all("logs")) == 7
    found = [(t["standard"], t["from"], t["to"], t["value"], t["token_id"]) for t in api.all("token-transfers")]
    assert found == [("erc20", ALICE, BOB, "7", None), ("erc721", ALICE, BOB, "1", "8")]


def test_a_cryptokitties_id_is_no_amount(index, api):
    index(shared.block("mainnet-4662649"))
    assert api.all("logs")[32]["topics"] == [TRANSFER]
    transfers = api.all("token-transfers")
    assert len(transfers) == 17
    assert 32 not in [transfer["log_index"] for transfer in transfers]


def of_another_block(receipts):
    return [receipt | {"blockHash": "0x" + "ab" * 32} for receipt in receipts]


def refuse(receipts):
    raise Refusal(-32000, "receipt not found")


BAD_RECEIPTS = [
    pytest.param(of_another_block, 3, "a receipt is of 0xabab", id="a reorg between two requests"),
    pytest.param(lambda receipts: None, 10, "no receipts", id="null"),
    pytest.param(lambda receipts: [], 10, "has 0 receipts", id="empty"),
    pytest.param(lambda receipts: receipts[:-1], 10, "receipts for its", id="one short"),
    pytest.param(refuse, 10, "receipt not found", id="error"),
    pytest.param(lambda receipts: [r | {"logs": []} for r in receipts], 3, "receipts root", id="logs filled in later"),
]


@pytest.mark.parametrize(("change", "tries", "cause"), BAD_RECEIPTS)
def test_receipts_that_are_wrong_for_a_while_are_fetched_again(sqlite, node, api, change, tries, cause):
    number, changes = node.busy_block(), [change] * (tries - 1)
    node.on(RECEIPTS, number, lambda receipts: changes.pop()(receipts) if changes else receipts)
    backfill(node, "--to", 20)
    entry = node.chain.entry(number)
    api.assert_has(entry["block"], entry["receipts"])
    assert not changes


@pytest.mark.parametrize(("change", "tries", "cause"), BAD_RECEIPTS)
def test_receipts_that_stay_wrong_park_their_block(database, node, api, change, tries, cause):
    number = node.busy_block()
    node.on(RECEIPTS, number, change)
    with pytest.raises(CommandError, match=f"chain 138: block {number} not indexed.*{cause}"):
        backfill(node, "--to", 20)

    assert node.calls(RECEIPTS).count([hex(number)]) == tries
    assert api.fetch(f"blocks/{number}")[0] == 404
    assert api.all("transactions", block=number) == api.all("logs", block=number) == []
    assert api.chain()["gaps"] == [[number, number]]
    assert api.fetch("/health")[0] == 503
    assert f"block {number}: " in command("status")

    node.behave()
    backfill(node, "--to", 20)
    assert (api.chain()["ranges"], api.chain()["parked"], api.fetch("/health")[0]) == ([[0, 20]], [], 200)


@pytest.mark.parametrize("indexes", [(0, 1, 0, 1), (0, 0, 0, 0), (0, 1, 5, 9)])
def test_log_indexes_that_repeat_or_skip(index, api, indexes):
    logs = [log(TRANSFER, ALICE, BOB, data=[value]) for value in (10, 10, 30, 40)]
    entry = forge.block([{"logs": logs[:2]}, {"logs": logs[2:]}])
    for sent, log_index in zip((x for receipt in entry["receipts"] for x in receipt["logs"]), indexes, strict=True):
        sent["logIndex"] = hex(log_index)
    index(entry)
    first = contents()
    index(entry)

    found = [(t["log_index"], t["transaction_index"], t["value"]) for t in api.all("token-transfers")]
    assert found == [(0, 0, "10"), (1, 0, "10"), (2, 1, "30"), (3, 1, "40")]
    assert contents() == first


def test_values_too_long_to_index_and_a_proof_of_authority_header(index, api):
    noise = random.Random(0).randbytes
    logs = [log(TRANSFER, data=forge.hexed(noise(50_000)))]
    entry = forge.block([{"data": noise(131_072), "logs": logs}], extra_data=noise(5000))
    index(entry)
    api.assert_has(**entry)


def test_a_foreign_field_that_postgresql_would_refuse_as_json(database, node, api):
    entry = shared.block("tempo-17708868")
    entry["block"]["motto"] = {"text": "a\0b\u20ac", "number": 2**63}
    node.chain = Recorded([entry])
    backfill(node, "--from", 17708868, "--unchecked", "138:header,transactions")
    assert api.get("blocks/17708868")["extra"]["motto"] == entry["block"]["motto"]
