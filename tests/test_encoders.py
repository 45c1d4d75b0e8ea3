"""The hand-written encoders, against the libraries that they replace."""

import pytest
import rlp as reference
from coincurve import PrivateKey
from eth_abi import encode
from eth_account import Account
from eth_utils import to_checksum_address
from hypothesis import example, given
from hypothesis import strategies as st

from indexer.evm import encoding, hashes, rlp, signatures, transfers
from indexer.evm.records import Log, Transaction
from tests.support import forge
from xchain.core import keys, spans

uint256 = st.integers(0, 2**256 - 1) | st.integers(0, 300)
sizes = st.integers(0, 60) | st.sampled_from([255, 256, 2047, 2048, 65535, 65536])
blobs = st.binary(max_size=3) | st.builds(
    lambda size, dice: dice.randbytes(size), sizes, st.randoms(use_true_random=True)
)


@given(uint256)
def test_integers(value):
    assert rlp.integer(value) == reference.encode(value)


@given(st.lists(blobs, max_size=5))
def test_strings_and_lists_there_and_back(values):
    encoded = rlp.sequence(b"".join(map(rlp.string, values)))
    assert encoded == reference.encode(values)
    assert list(map(rlp.payload, rlp.items(encoded))) == values


@pytest.mark.parametrize("data", [b"", b"\x80", b"\xc2\x01", b"\xc1\x01\x02", b"\xc2\x83\x01", b"\xff" * 9])
def test_broken_rlp_is_refused(data):
    with pytest.raises(ValueError, match="RLP"):
        rlp.items(data)


@given(st.lists(st.binary(min_size=1, max_size=70), max_size=40))
@example([bytes([n % 251 + 1]) * (n % 40 + 1) for n in range(128)])
@example([bytes([n % 251 + 1]) * (n % 40 + 1) for n in range(129)])
@example([bytes([n % 251 + 1]) * (n % 40 + 1) for n in range(257)])
@example([b"\x01"] * 530)
def test_trie_roots(values):
    assert hashes.list_root(values) == forge.root(values)


@given(st.sampled_from([0, 1, 2]), st.integers(0, 2**64 - 1), uint256, st.binary(max_size=80), st.integers(1, 2**53))
def test_signing_and_recovery(kind, nonce, value, data, chain_id):
    account, to = forge.SENDER, bytes(range(20))
    prices = {"maxFeePerGas": 9, "maxPriorityFeePerGas": 7} if kind == 2 else {"gasPrice": 9}
    fields = {
        "nonce": nonce,
        "value": value,
        "data": data,
        "gas": 5,
        "to": to_checksum_address(to),
        "chainId": chain_id,
    }
    expected = account.sign_transaction(fields | prices | ({"type": kind, "accessList": []} if kind else {}))
    tx = Transaction(b"", kind, b"", to, nonce, value, 5, 9, data, chain_id=chain_id)
    tx.max_fee_per_gas, tx.max_priority_fee_per_gas = 9, 7

    signatures.sign(tx, PrivateKey(bytes(account.key)))

    assert (encoding.transaction(tx), tx.hash) == (expected.raw_transaction, expected.hash)
    assert to_checksum_address(signatures.signer(tx)) == Account.recover_transaction(expected.raw_transaction)


def batch_log(data):
    event = forge.raw(forge.topic("TransferBatch(address,address,address,uint256[],uint256[])"))
    return Log(0, b"t" * 20, data, [event, *(bytes(12) + name * 20 for name in (b"o", b"a", b"b"))])


@given(st.lists(st.tuples(uint256, uint256), max_size=6))
def test_batch_transfers(pairs):
    data = encode(["uint256[]", "uint256[]"], [[pair[0] for pair in pairs], [pair[1] for pair in pairs]])
    assert transfers.transfers_in(batch_log(data)) == [
        (at, 1155, b"t" * 20, b"a" * 20, b"b" * 20, value, id, b"o" * 20) for at, (id, value) in enumerate(pairs)
    ]


@given(st.lists(st.sampled_from([0, 1, 2, 32, 64, 96, 128, 2**255]), max_size=8))
def test_a_hostile_batch_yields_no_more_transfers_than_it_has_words(words):
    assert len(transfers.transfers_in(batch_log(b"".join(word.to_bytes(32) for word in words)))) <= len(words)


small_spans = st.builds(range, st.integers(0, 30), st.integers(0, 30))


@given(small_spans, st.lists(small_spans, max_size=6))
def test_span_arithmetic_agrees_with_sets(whole, taken):
    covered = {number for span in taken for number in span}
    for result, expected in ((spans.merge(taken), covered), (spans.subtract(whole, taken), set(whole) - covered)):
        assert [number for span in result for number in span] == sorted(expected)
        assert [span.start for span in result] == [number for number in sorted(expected) if number - 1 not in expected]


@given(*[st.tuples(st.integers(0, 255), st.integers(0, 2**32 - 1), st.integers(0, 2**23 - 1))] * 2)
def test_keys_keep_their_parts_and_order(one, other):
    key = keys.pack(*one)
    assert (keys.block_of(key), keys.position_of(key)) == one[1:]
    assert 0 <= key < 2**63
    assert (key < keys.pack(*other)) == (one < other)
