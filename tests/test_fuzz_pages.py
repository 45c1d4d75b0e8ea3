"""Damaged pages of the EVM protocol are refused with a cause, or give rows that can be stored and served.

tests/test_evm_wire.py shows which changes the hashes catch.
"""

from collections import Counter

import msgspec
import pytest
import zstandard

from indexer.evm import checks, scrutiny
from indexer.evm.errors import BlockError
from indexer.models import Chain
from indexer.stages.traces import TraceRows
from sync.errors import Refused
from sync.evm import pages, wire
from tests.support import mutation
from tests.support.mutation import Mutator, can_be_served, garbled, tries
from tests.support.processes import backfill_all
from tests.test_fuzz_nodes import ALL_WAIVED, load_and_undo, store_and_undo

pytestmark = pytest.mark.usefixtures("no_collection")

EXTRAS = ['{"a":NaN}', '{"a":"\\ud800"}', "[]", '{"a":' + "[" * 2900 + "]" * 2900 + "}", '{"a":%s}' % ("9" * 5000)]


def read_blocks(page):
    for block, _ in map(wire.to_block, page.rows):
        block = checks.accept(block, 138, ALL_WAIVED, scrutiny.faults(block, 138))
        assert all(can_be_served(record.extra) for record in (block.header, *block.transactions))
        scrutiny.is_plain(block, 138)
        wire.contents_digest(block)
        store_and_undo(block)


def read_traces(page):
    for transactions in filter(None, map(wire.to_frames, page.rows)):
        wire.traces_digest(transactions)
        (rows := TraceRows(Chain(ordinal=0))).add(1, transactions)
        load_and_undo(rows.batches)


def test_pages(kind, new_database, node):
    new_database()
    backfill_all(node)
    chain, number, outcomes = Chain.objects.get(), node.busy_block(), Counter()
    cases = [
        (Mutator(msgspec.msgpack.decode(wire.encode(pages.page(chain, part, number, number))), tuples=True), reader)
        for part, reader in (("blocks", read_blocks), ("traces", read_traces))
    ]
    new_database(kind)
    for rng in tries(500):
        mutator, reader = rng.choice(cases)
        plain, what = mutator.msgpack(rng)
        packed = zstandard.compress(plain, 1)
        with mutation.noting(what):
            try:
                reader(wire.unpack(garbled(packed, rng) if rng.random() < 0.03 else packed, 138))
                outcomes[reader] += 1
            except (Refused, BlockError):
                outcomes["refused"] += 1
    assert len(outcomes) == 3


@pytest.mark.parametrize("extra", EXTRAS, ids=range(len(EXTRAS)))
def test_an_extra_that_could_not_be_served(extra):
    with pytest.raises(Refused, match="malformed `extra`"):
        wire.to_header([0, *[None] * 24, extra])
