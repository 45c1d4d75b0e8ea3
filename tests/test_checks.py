"""Real blocks pass their checks, and altered ones do not."""

import json

import pytest
import rlp

from indexer.evm import checks, decoding, profiles
from indexer.evm.errors import BlockError, Invalid
from indexer.evm.records import NO_CHECKS, Check
from tests.support import forge, shared


def accept(entry, waived=NO_CHECKS, chain_id=1):
    block, receipts = (json.dumps(entry[part]).encode() for part in ("block", "receipts"))
    return checks.accept(decoding.read_block(decoding.parse_block(block), block, receipts), chain_id, waived)


def header_fault(block):
    header = decoding.read_header(json.dumps(block).encode())
    return checks.header_fault(header, profiles.detect(header, 138))


def altered(text):
    return text[:-1] + ("1" if text[-1] == "0" else "0") if len(text) > 2 else "0x00"


def leaves(value, skip):
    """Each string inside, as its container and key. Of a list, the first item stands for all."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value[:1]):
        if key not in skip and isinstance(item, str):
            yield value, key
        elif key not in skip and isinstance(item, dict | list):
            yield from leaves(item, skip)


def test_every_field_that_a_hash_covers_is_guarded():
    entry = shared.block("mainnet-22869878")  # all five transaction types
    block, receipts = entry["block"], entry["receipts"]
    positions = {"blockHash", "blockNumber", "transactionIndex", "logIndex", "transactionHash"}  # never stored
    places = list(leaves(block, {"transactions", "size", "totalDifficulty"}))
    for kind, tx in {tx["type"]: tx for tx in block["transactions"]}.items():
        uncovered = {"0x0": {"chainId"}, "0x1": {"v"}}.get(kind, {"v", "gasPrice"})
        places += leaves(tx, positions | uncovered)
    places += leaves(next(tx["accessList"] for tx in block["transactions"] if tx.get("accessList")), ())
    places += leaves(next(r for r in receipts if r["logs"]), positions | {"effectiveGasPrice", "to", "type"})
    assert len(places) > 90

    accept(entry)
    for container, key in places:
        container[key], original = altered(container[key]), container[key]
        with pytest.raises(BlockError):
            print(key, accept(entry) and "was accepted")
        container[key] = original


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b, r: next(x for x in r if x["logs"])["logs"].pop(), "receipts root"),
        (lambda b, r: next(x for x in r if len(x["logs"]) > 1)["logs"].reverse(), "receipts root"),
        (lambda b, r: (b["transactions"].pop(), r.pop()), "transactions root"),
        (lambda b, r: (b["transactions"].reverse(), r.reverse()), "transactions root"),
        (lambda b, r: r.reverse(), "another transaction"),
        (lambda b, r: r.append(r[0]), "158 receipts for its 157"),
        (lambda b, r: b["withdrawals"].pop(), "withdrawals root"),
        (lambda b, r: b.pop("withdrawals"), "withdrawals root"),
        (lambda b, r: b["uncles"].append(b["hash"]), "lists uncles"),
        (lambda b, r: r[0].update(contractAddress=forge.ALICE), "cannot have created"),
        (lambda b, r: r[0].update(effectiveGasPrice="-0x1"), "not a uint256"),
        (lambda b, r: r[0].update(effectiveGasPrice=hex(2**256)), "not a uint256"),
        (lambda b, r: b["transactions"][0].update(input="0xabc"), "malformed"),
        (lambda b, r: b["transactions"][0].update(to="0x1234"), "malformed"),
        (lambda b, r: b.update(number=5), "malformed"),
    ],
)
def test_a_changed_block_is_refused_with_the_cause(change, cause):
    entry = shared.block("mainnet-18500000")
    change(entry["block"], entry["receipts"])
    with pytest.raises(Invalid, match=cause):
        accept(entry)


def test_receipts_without_blooms_or_with_both_root_and_status_pass():
    entry = shared.block("mainnet-4369999")
    for receipt in entry["receipts"]:
        del receipt["logsBloom"]
        receipt["status"] = "0x1"
    assert not accept(entry).unchecked


def test_bft_headers_hash_without_their_seals_and_round():
    qbft = [shared.read("evm/besu-qbft/block-58866.json")["block"], *shared.read("evm/besu-qbft/headers.json")]
    for block in [*qbft, shared.block("besu-ibft2-100")["block"]]:
        vanity, validators, vote, round_, seals = rlp.decode(forge.raw(block["extraData"]))
        later_round = round_[:-1] + b"\x03"
        assert header_fault(block) is None
        assert (
            header_fault(block | {"extraData": forge.hexed(rlp.encode([vanity, validators, vote, later_round, []]))})
            is None
        )
        assert header_fault(block | {"extraData": forge.hexed(rlp.encode([vanity, [b"x" * 20], vote, round_, seals]))})
        assert header_fault(block | {"timestamp": "0x1"})


def test_headers_of_every_fork():
    cases = shared.read("evm/conformance.json.gz")
    blocks = [case["response"].get("result") for name, case in cases.items() if name.startswith("eth_getBlockBy")]
    assert [header_fault(block) for block in blocks if block] == [None] * 10


def test_only_polygon_may_append_a_state_sync():
    entry = shared.block("polygon-20000000")
    accept(entry)
    entry["block"]["transactions"][-1]["value"] = "0x1"
    with pytest.raises(Invalid, match="transaction 110"):
        accept(entry)

    other = shared.block("mainnet-1000000")
    made_up = forge.hexed(forge.keccak(b"matic-bor-receipt-" + (10**6).to_bytes(8) + forge.raw(other["block"]["hash"])))
    other["block"]["transactions"].append(entry["block"]["transactions"][-1] | {"hash": made_up, "value": "0x0"})
    other["receipts"].append(entry["receipts"][-1] | {"transactionHash": made_up, "blockHash": other["block"]["hash"]})
    with pytest.raises(Invalid, match="transaction 2"):
        accept(other)


def test_a_waiver_covers_only_what_it_names_and_is_recorded_only_where_used():
    waived = Check.HEADER | Check.TRANSACTIONS
    assert not accept(shared.block("mainnet-18500000"), waived).unchecked
    entry = shared.block("mainnet-17173049")
    assert accept(entry, waived).unchecked == waived
    next(receipt for receipt in entry["receipts"] if receipt["logs"])["logs"].clear()
    with pytest.raises(Invalid, match="receipts root"):
        accept(entry, waived)
    with pytest.raises(Invalid, match="do not match its bloom"):
        accept(entry, waived | Check.RECEIPTS)
