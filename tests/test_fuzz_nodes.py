"""Damaged replies of a node are refused with a cause, or give the rows that the hashes cover."""

import json
from collections import Counter
from contextlib import suppress

import pytest
from django.db import transaction

from indexer.evm import checks, decoding, profiles, traces
from indexer.evm.errors import BlockError
from indexer.evm.records import NO_CHECKS, Check
from indexer.models import CORE_TABLES, Chain
from indexer.node.client import Node
from indexer.node.errors import NodeError
from indexer.node.identity import Identity
from indexer.node.source import NodeSource
from indexer.node.state import State
from indexer.rows import to_rows
from indexer.stages.traces import TraceRows
from tests.support import forge, shared
from tests.support.mutation import ROUNDS, Mutator, can_be_served, noting, to_json, tries
from xchain.core import bulk

pytestmark = pytest.mark.usefixtures("no_collection")

BLOCKS = ["testchain-54", "testchain-1", "mainnet-1000000", "arbitrum-150000000", "besu-ibft2-100", "tempo-17708868"]
# What a node alone vouches for.
UNHASHED = {"size", "total_difficulty", "uncles", "extra", "sender", "effective_gas_price", "blob_gas_used"}
UNHASHED |= {"blob_gas_price"}
ALL_WAIVED = ~NO_CHECKS


def load_and_undo(batches):
    with transaction.atomic():
        for batch in batches:
            batch.load()
        transaction.set_rollback(True)


def store_and_undo(block):
    batches = list(map(bulk.Batch, CORE_TABLES))
    for batch, rows in zip(batches, to_rows(0, block), strict=True):
        batch.add(rows)
    load_and_undo(batches)


def read(block, receipts, waived):
    found = decoding.read_block(decoding.parse_block(block), block, receipts, unusual=bool(waived))
    return checks.accept(found, 1, waived)


def hashed(block):
    def fields(record, *more):
        values = {name: getattr(record, name) for name in record.__struct_fields__ if name not in (*UNHASHED, *more)}
        return values | {"access_list": values.get("access_list") or b"\xc0"}  # some nodes leave an empty one out

    def unhashed(tx):
        if tx.type > 4:  # each of a rollup's types hashes other fields
            return set(tx.__struct_fields__) - {"hash", "type", "input", "success", "gas_used"}
        return ["gas_price"] * (tx.type > 1) + ["success", "state_root"] * (block.header.base_fee_per_gas is None)

    seals = ["extra_data"] * (profiles.detect(block.header, 1) in ("qbft", "ibft2"))
    transactions = [fields(tx, "state_root", *unhashed(tx)) for tx in block.transactions]
    return fields(block.header, *seals), transactions, block.logs, block.withdrawals


def test_blocks_and_receipts(database):
    names = BLOCKS if ROUNDS == 1 else [n for n in shared.block_names() if len(shared.block(n)["receipts"]) < 50]
    cases, outcomes = [], Counter()
    for name in names:
        entry = shared.block(name)
        sent = [to_json(entry["block"]), to_json(entry["receipts"])]
        cases.append((name, sent, read(*sent, ALL_WAIVED), [Mutator(entry["block"]), Mutator(entry["receipts"])]))
    for rng in tries(600):
        name, sent, honest, mutators = rng.choice(cases)
        which, sent = rng.randrange(2), list(sent)
        sent[which], what = mutators[which].json(rng)
        with noting(name, what):
            try:
                block = read(*sent, rng.choice([honest.unchecked, ALL_WAIVED]))
            except BlockError:
                outcomes["refused"] += 1
                continue
            outcomes["accepted"] += 1
            assert block.unchecked or hashed(block) == hashed(honest)
            assert {len(a) for tx in block.transactions for a in (tx.sender, tx.recipient) if a is not None} <= {20}
            assert all(can_be_served(record.extra) for record in (block.header, *block.transactions))
            if block.header.number == honest.header.number:  # the source refuses another
                store_and_undo(block)
    assert min(outcomes["accepted"], outcomes["refused"]) > 100


def recorded_traces():
    for file in sorted(shared.path("evm").glob("*/*/*.json.gz")):
        if file.name in ("calls.json.gz", "traces.json.gz") and file.stat().st_size < 4000:
            yield file, shared.read(file)


def test_traces_of_both_formats(database):
    cases, outcomes = [], Counter()
    for file, reply in recorded_traces():
        if file.name == "calls.json.gz":
            hashes = [forge.raw(entry.get("txHash", "0x")) for entry in reply]
            cases.append((file, Mutator(reply), traces.from_call_tracer, [hashes]))
        else:
            hashes = dict.fromkeys(forge.raw(t["transactionHash"]) for t in reply if t.get("transactionHash"))
            cases.append((file, Mutator(reply), traces.from_flat, [forge.raw(reply[0]["blockHash"]), list(hashes)]))
    for rng in tries(600):
        file, mutator, reader, arguments = rng.choice(cases)
        reply, what = mutator.json(rng)
        with noting(file, what):
            try:
                found = reader(reply, *arguments)
            except BlockError:
                outcomes["refused"] += 1
                continue
            outcomes[reader] += 1
            assert {len(a) for own in found for f in own for a in (f.sender, f.recipient) if a is not None} <= {20}
            assert all([f.depth for f in frames].count(0) == 1 and frames[0].depth == 0 for frames in found)
            (rows := TraceRows(Chain(ordinal=0))).add(1, found)
            load_and_undo(rows.batches)
    assert len(outcomes) == 3


def test_a_frame_below_one_without_a_recipient_has_no_sender():
    [[_, child]] = traces.from_call_tracer(b'[{"result":{"type":"CALL","to":"","calls":[{"type":"CALL"}]}}]', [b""])
    assert child.sender is None


def test_envelopes_and_state(sqlite, new_node, settings):
    settings.RETRY_SECONDS = 0.00001
    node = new_node(12)
    hashes, number = node.hashes(), node.busy_block()
    token = forge.raw(next(log["address"] for r in node.chain.entry(number)["receipts"] for log in r["logs"]))
    error = {"code": -32000, "message": "header not found", "data": "0x"}
    outcomes = Counter()

    def blocks(source):
        for fetched in source.blocks([number, number + 1]):
            assert (
                isinstance(fetched.result, BlockError) or f"0x{fetched.result.header.hash.hex()}" == hashes[fetched[0]]
            )

    def views(source):
        assert {type(answer) for answer in State(source, 12).views([(token, b"\x06\xfd\xde\x03")] * 2)} <= {
            bytes,
            type(None),
        }

    def ether(source):
        assert all(0 <= (amount or 0) < 2**256 for amount in State(source, 12).ether([token] * 2))

    for rng in tries(80):
        changes, spared = [], rng.randrange(5)

        def damage(request, rng=rng, changes=changes, spared=spared):
            if len(node.requests) <= spared:
                return None
            calls = request if isinstance(request, list) else [request]
            replies = [
                {"jsonrpc": "2.0", "id": call["id"]}
                | ({"error": error} if rng.random() < 0.3 else {"result": node.result(call["method"], call["params"])})
                for call in calls
            ]
            outline = [
                reply | {"result": "RESULT"} if not isinstance(reply.get("result", ""), str) else reply
                for reply in replies
            ]
            body, what = Mutator(outline if isinstance(request, list) else outline[0]).json(rng)
            for reply, cut in zip(replies, outline, strict=True):
                body = body if cut is reply else body.replace(b'"RESULT"', json.dumps(reply["result"]).encode(), 1)
            changes.append(what)
            return rng.choice([200] * 9 + [302, 400, 500]), body

        node.requests, node.intercept = [], damage
        source = NodeSource(Node(Identity(138, None), [node.url], tries=1))
        with noting(changes), suppress(NodeError):
            outcomes["asked"] += 1
            rng.choice([blocks, views, ether, NodeSource.head, NodeSource.head_number])(source)
            outcomes["answered"] += 1
        source.node.endpoint.close()
    assert 0 < outcomes["answered"] < outcomes["asked"]


@pytest.mark.parametrize("number", ["100", "1_0", " 0x1", "+0x1", "-0x0", "0x", ""])
def test_a_number_without_its_0x_is_not_read_as_hexadecimal(number):
    entry = shared.block("mainnet-1000000")
    entry["receipts"][0]["effectiveGasPrice"] = number
    with pytest.raises(BlockError, match="malformed block"):
        read(to_json(entry["block"]), to_json(entry["receipts"]), Check(0))
