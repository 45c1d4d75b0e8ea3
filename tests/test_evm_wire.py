"""Whatever a source changes in a page is caught, has no effect, or is in the docs' list of what rests on sources."""

import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from indexer.evm import profiles
from indexer.evm.records import Block, Header, Transaction, Withdrawal
from indexer.evm.traces import Frame
from indexer.models import Chain
from indexer.stages.traces import Traces, _targets
from sync.evm import replica
from sync.models import Replication
from tests.support import shared
from tests.support.processes import ROOT, backfill, backfill_all, command
from tests.support.replicas import Proxy, Server
from tests.support.shared import CHAINS, DO_NOT_RECOMPUTE
from xchain.core.errors import XchainError

SECTIONS = {
    "header": Header.__struct_fields__,
    "transaction": Transaction.__struct_fields__,
    "log": ("transaction", "log_index", "address", "data", "topic0", "topic1", "topic2", "topic3"),
    "withdrawal": Withdrawal.__struct_fields__,
}
EVERY_TYPE = "mainnet-22869878"
EXAMPLES = settings(max_examples=6, suppress_health_check=list(HealthCheck))


def listed():
    """As the docs have it: `record.field`."""
    text = (
        (ROOT / "docs" / "evm-replicas.md")
        .read_text()
        .partition("## What rests on the sources")[2]
        .partition("\n## ")[0]
    )
    return set(re.findall(r"`(\w+\.\w+)`", text))


def other_values(value, neighbours):
    """Mostly of its own type and size, so that the decoder lets them pass."""
    close = st.nothing()
    if isinstance(value, bytes) and value:
        flipped = st.integers(0, len(value) - 1).map(lambda at: value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :])
        close = flipped | st.sampled_from([value[:-1], value + b"\0", b"\0" + value])
    elif isinstance(value, int):
        close = st.sampled_from([not value] if isinstance(value, bool) else [value + 1, value ^ 1, 0])
    any_kind = st.sampled_from([None, 1, b"", b"\xc0", b"\1" * 20, b"\1" * 32, '{"a":1}', *neighbours])
    return st.one_of(close, close, any_kind).filter(lambda other: other != value)


def changed_fields(honest, got, chain_id):
    """The fields in which two blocks differ, by the names that the docs use."""
    found = {
        f"header.{name}" for name in SECTIONS["header"] if getattr(honest.header, name) != getattr(got.header, name)
    }
    committed = profiles.committed_count(honest, profiles.detect(honest.header, chain_id))
    if (honest.transactions[committed:], honest.logs[committed:]) != (
        got.transactions[committed:],
        got.logs[committed:],
    ):
        found.add("polygon.state_sync")
    for a, b in zip(honest.transactions[:committed], got.transactions[:committed], strict=True):
        names = {name for name in SECTIONS["transaction"] if getattr(a, name) != getattr(b, name)}
        found |= {f"{'rollup' if a.type > 4 else 'transaction'}.{name}" for name in names}
    if honest.logs[:committed] != got.logs[:committed] or honest.withdrawals != got.withdrawals:
        found.add("logs or withdrawals")
    return found


def allowed(field, honest, chain_id):
    """The docs allow some only in a narrow case."""
    narrow = {
        "header.extra_data": profiles.detect(honest.header, chain_id) in ("qbft", "ibft2"),
        "transaction.success": any(tx.state_root for tx in honest.transactions),
    }
    return field in listed() and narrow.get(field, True)


@pytest.fixture
def bench(new_database, spawn):
    """Small real blocks of every kind, behind a proxy, and a way to ask for one as a replica that has its hash."""
    database, blocks = new_database(), []
    for label, (chain_id, _) in CHAINS.items():
        sizes = {
            name: len(shared.block(name)["receipts"])
            for name in set(shared.block_names(f"{label}-[0-9]*")) - DO_NOT_RECOMPUTE
        }
        if names := sorted(name for name, size in sizes.items() if size < 60 or name == EVERY_TYPE):
            url = shared.replay(spawn, *(shared.path(f"evm/blocks/{name}") for name in names), "--chain-id", chain_id)
            for name in names:
                backfill(url, "--from", number := int(name.rpartition("-")[2]), "--to", number)
                blocks.append((chain_id, number, bytes.fromhex(shared.block(name)["block"]["hash"][2:])))
    with Proxy(Server(spawn, database)) as proxy:
        new_database()
        chains = {a.chain.chain_id: a.chain for a in replica.connect(replica.Trust([proxy.url]), replica.Choices())}

        def ask(chain_id, number, digest, change=lambda row: None):
            proxy.edit = lambda path, page: change(page["rows"][0]) and None if "part=blocks" in path else None
            Chain.objects.update(halt="")
            Replication.objects.update(dropped={}, pinned_number=number, pinned_hash=digest)
            with suppress(XchainError):
                [fetched] = replica.ReplicaAccess(chains[chain_id], []).source(urgent=True).blocks([number])
                return fetched.result if isinstance(fetched.result, Block) else None

        yield ask, blocks


def test_every_field_and_row_of_a_block(bench):
    ask, blocks = bench
    wire, honest = {}, {}
    for block in blocks:
        honest[block] = ask(*block, lambda row, block=block: wire.update({block: row}))
    assert all(honest.values())
    assert {tx.type for block in honest.values() for tx in block.transactions} >= {0, 1, 2, 3, 4, 0x7E}
    outcomes = set()

    def check(block, change):
        if got := ask(*block, change):
            fields = changed_fields(honest[block], got, block[0])
            assert all(allowed(field, honest[block], block[0]) for field in fields), fields
        outcomes.add(bool(got))

    for section, (kind, names) in enumerate(SECTIONS.items(), 1):
        places = [
            (block, at) for block in blocks for at in ([None] if kind == "header" else range(len(wire[block][section])))
        ]

        if kind == "transaction":  # the last of each type in a block, so that rare types are met
            firsts = {(block, wire[block][section][at][1]): (block, at) for block, at in places}
            places = list(firsts.values())

        def record(row, at, section=section):
            return row[section] if at is None else row[section][at]

        for column in range(len(names)):
            having = [place for place in places if record(wire[place[0]], place[1])[column] is not None]

            @EXAMPLES
            @given(st.sampled_from(having or places) | st.sampled_from(places), st.data())
            def altered(place, data):
                block, at = place
                own = record(wire[block], at)
                value = data.draw(other_values(own[column], own[max(column - 1, 0) : column + 2]))
                check(block, lambda row: record(row, at).__setitem__(column, value))

            altered()

        @settings(EXAMPLES, max_examples=25)
        @given(st.sampled_from(places), st.sampled_from(["drop", "add", "reorder", "shift"]), st.integers(0, 99))
        def rearranged(place, how, other):
            def change(row):
                rows, at = row[section], place[1]
                if at is None or how == "shift":  # a value moves to the next field
                    own = record(row, at)
                    own[other % len(own) - 1], own[other % len(own)] = own[other % len(own)], own[other % len(own) - 1]
                elif how == "reorder":
                    rows.insert(other % len(rows), rows.pop(at))
                else:
                    rows[at : at + 1] = [] if how == "drop" else [rows[at]] * 2

            check(place[0], change)

        rearranged()
    assert outcomes == {True, False}

    def forge_and_claim_a_waiver(row):
        row[0], row[2][0][5] = 31, 12345

    assert not ask(*next(block for block in blocks if wire[block][2]), forge_and_claim_a_waiver)


def test_every_field_and_frame_of_a_trace(node, new_database, spawn):
    database = new_database()
    backfill_all(node)
    server = Server(spawn, database)
    with Proxy(server) as liar, Proxy(server) as second:
        new_database()
        command("replicate", "--source", liar.url, "--source", second.url, "--source", server.url, "--core-only")
        [access] = replica.remembered()
        targets = _targets(access.chain, range(node.busy_block(), node.busy_block() + 1))

        def traced(change):
            liar.edit = lambda path, page: change(page["rows"][0]) and None if "part=traces" in path else None
            found = []
            rows = type("Rows", (), {"add": lambda self, number, transactions: found.extend(transactions)})()
            access.source().adapt(Traces()).trace(access.chain, None, targets, rows)
            return found

        honest = traced(lambda transactions: None)
        places = [(tx, at) for tx, frames in enumerate(honest) for at in range(len(frames))]

        def check(change):
            got = traced(change)
            pairs = [pair for frames in zip(honest, got, strict=True) for pair in zip(*frames, strict=True)]
            assert {
                f"frame.{n}" for a, b in pairs for n in Frame.__struct_fields__ if getattr(a, n) != getattr(b, n)
            } <= listed()

        for column, name in enumerate(Frame.__struct_fields__):

            @EXAMPLES
            @given(st.sampled_from(places), st.data())
            def altered(place, data):
                value = data.draw(other_values(getattr(honest[place[0]][place[1]], name), []))
                check(lambda transactions: transactions[place[0]][place[1]].__setitem__(column, value))

            altered()
        for change in (
            list.pop,
            list.reverse,
            lambda t: t.append(t[0]),
            lambda t: t[0].append(t[0][-1]),
            lambda t: t[0].pop(),
        ):
            check(change)
        assert any("part=traces" in path for path in liar.paths)
