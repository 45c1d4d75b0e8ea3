"""The rollups equal a plain recount, whatever happened on the way."""

from collections import Counter
from functools import partial
from importlib import import_module
from unittest.mock import ANY

from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from explorer_api import statistics
from indexer import reorgs, rollups, stages, store
from indexer.demo.world import COIN, NFT
from indexer.evm.transfers import TRANSFER
from indexer.models import ActiveAddress, Chain, Transaction
from indexer.stages.statistics import Statistics
from tests.support.forge import hexed
from tests.support.made_up import Made, Tx, new_chain, put
from tests.support.processes import backfill_all
from xchain.core import spans

SECONDS = {"minute": 60, "hour": 3600, "day": 86_400}
MIDNIGHT = 20_000 * 86_400
LENGTH = 12

addresses = st.integers(1, 6).map(lambda n: bytes([n]) * 20)
amounts = st.none() | st.integers(0, 9) | st.just(2**200)
logs = st.tuples(st.sampled_from([b"a" * 20, b"b" * 20]), st.sampled_from([None, b"x" * 32, b"y" * 32]), st.just(b""))
transactions = st.builds(Tx, addresses, st.none() | addresses, amounts, st.lists(logs, max_size=2))
# Each block's timestamp is first its distance from its parent's. Some chains have gone back in time.
blocks = st.builds(
    Made,
    st.sampled_from([0, 5, 5, 20, 20, 61, 3000, 90_000, -45]),
    st.lists(transactions, max_size=2),
    amounts,
    amounts,
)
runs = st.builds(lambda first, size: range(first, min(first + size, LENGTH)), *[st.integers(0, LENGTH - 1)] * 2)
steps = st.tuples(st.just("count"), runs) | st.tuples(st.just("reorg"), st.integers(0, LENGTH - 1))


def recount(counted, seconds):
    """Points and event counts by bucket, from the blocks by number."""
    points, events = {}, {}
    for start in sorted({block.timestamp // seconds * seconds for block in counted.values()}):
        own = {number: block for number, block in counted.items() if start <= block.timestamp < start + seconds}
        txs = [tx for block in own.values() for tx in block.transactions]
        prices = [tx.price for tx in txs if tx.price is not None]
        fees = [block.base_fee for block in own.values() if block.base_fee is not None]
        times = [max(own[n].timestamp - counted[n - 1].timestamp, 0) for n in own if n - 1 in counted and n != 1]
        events[start] = Counter((address, topic) for tx in txs for address, topic, _ in tx.logs)
        points[start] = {
            "first_block": min(own),
            "last_block": max(own),
            "complete": all(n in counted for n in range(max(min(own) - 1, 0), max(own) + 2)),
            "blocks": len(own),
            "transactions": len(txs),
            "active_addresses": len({address for tx in txs for address in (tx.sender, tx.recipient) if address}),
            "logs": events[start].total(),
            "gas_used": str(sum(block.gas_used or 0 for block in own.values())),
            "gas_limit": str(100 * len(own)),
            "gas_price_min": str(min(prices)) if prices else None,
            "gas_price_mean": str(sum(prices) // len(prices)) if prices else None,
            "gas_price_max": str(max(prices)) if prices else None,
            "base_fee_mean": str(sum(fees) // len(fees)) if fees else None,
            "block_time": sum(times) / len(times) if times else None,
        }
    return points, events


def assert_exact(chain, counted):
    chain = Chain.objects.get(pk=chain.pk)
    for period, seconds in SECONDS.items():
        points, events = recount(counted, seconds)
        served, _ = statistics.series(chain, period, limit=100)
        for point in served:
            del point["transactions_per_second"]
        assert {point.pop("start"): point for point in served} == points
        stored = {start: Counter() for start in events}
        for row in rollups.EventCount.objects.filter(chain=chain, period=seconds):
            stored[row.start][row.address, row.topic0 or None] = row.logs
        assert {start: dict(own) for start, own in stored.items()} == {s: dict(own) for s, own in events.items()}
        members = Counter(ActiveAddress.objects.filter(chain=chain, period=seconds).values_list("start", flat=True))
        assert members == Counter({s: p["active_addresses"] for s, p in points.items() if period != "minute"})


def test_rollups_equal_a_recount_after_any_order_of_counting_and_reorgs(database, monkeypatch):
    neighbour, chain, stage = new_chain(1), new_chain(), Statistics()
    put(neighbour, beside := {0: Made(MIDNIGHT, [Tx(logs=[(b"a" * 20, None, b"")])])})
    stage.execute(neighbour, None, range(1))
    monkeypatch.setattr(stage, "job_rows", {Transaction: 3})  # so that an unwinding, too, goes in parts

    @settings(max_examples=12, suppress_health_check=list(HealthCheck), phases=["generate"])
    @given(st.lists(steps, min_size=3, max_size=8), st.data())
    def check(steps, data):
        whole = {}

        def fork(first):
            reorgs.rollback(chain, first - 1)
            store.refresh(chain)
            for number in range(first, LENGTH):
                block, parent = data.draw(blocks), whole[number - 1].timestamp if number else MIDNIGHT - 70
                whole[number] = block._replace(timestamp=parent + block.timestamp)
            put(chain, {number: whole[number] for number in range(first, LENGTH)})

        fork(0)
        for action, where in [*steps, ("count", range(LENGTH)), ("reorg", data.draw(st.integers(1, LENGTH - 1)))]:
            if action == "reorg":
                fork(where)
            else:
                for span in spans.without([where], chain.indexed(stage.name)):
                    stage.execute(chain, None, span)
            assert_exact(chain, {number: whole[number] for span in chain.indexed(stage.name) for number in span})

    check()
    assert_exact(neighbour, beside)


def test_the_largest_timestamps_and_prices_do_not_stop_the_stage(database):
    chain, most = new_chain(), 2**256 - 1
    put(chain, {number: Made(most, [Tx(price=most)] * 2, most, most) for number in range(3)})
    for number in range(3):
        Statistics().execute(chain, None, range(number, number + 1))
    ((point,), _) = statistics.series(chain, "day", limit=5)
    assert (point["transactions"], point["gas_price_max"], point["gas_used"]) == (6, str(most), str(most))


def test_every_unique_index_holds_the_column_by_which_timescaledb_partitions(new_database):
    new_database("postgresql")
    with connection.cursor() as cursor:
        for model in rollups.TABLES:
            constraints = connection.introspection.get_constraints(cursor, model._meta.db_table).values()
            assert [own["columns"][:3] for own in constraints if own["unique"]] == [["chain_id", "period", "start"]]
            assert not any(own["foreign_key"] for own in constraints)


def test_the_routes_agree_with_the_node_after_a_backfill_out_of_order_and_a_reorg(database, new_node, api):
    node = new_node(100)
    index = partial(backfill_all, node, "--workers", 1, "--skip-stage", "traces", "--skip-stage", "tokens")
    index("--from", 70)
    index("--to", 25)
    node.reorg(12, 11)
    index()
    made = {number: made_from(node.chain.entry(number)) for number in range(100)}
    points, events = recount(made, 60)
    served = api.all("statistics", limit=2, period="minute")
    for point, (start, wanted) in zip(served, points.items(), strict=True):
        rate = wanted["transactions"] / (60 if wanted["complete"] else 2 * wanted["blocks"])
        gas_limit = str(30_000_000 * wanted["blocks"])
        assert point == wanted | {"start": start, "transactions_per_second": rate, "gas_limit": gas_limit}

    second, third = list(points)[1:3]
    window = f"period=minute&since={second + 59}&until={third}"
    assert api.get(f"statistics?{window}")["results"] == served[2:0:-1]
    counts = api.get(f"statistics/logs?{window}&address={hexed(COIN)}&topic0={hexed(TRANSFER)}")["results"]
    assert [own["logs"] for own in counts] == [events[start][COIN, TRANSFER] for start in (third, second)]
    whole = sum(events.values(), Counter())
    ((day,), ranking) = api.all("statistics/logs", address=hexed(COIN)), api.get("statistics/events")["results"]
    assert day["logs"] == sum(count for (address, _), count in whole.items() if address == COIN)
    assert [(own["address"], own["topic0"], own["logs"]) for own in ranking] == [
        (*map(hexed, event), count) for event, count in sorted(whole.items(), key=lambda item: (-item[1], item[0]))
    ]
    (top,) = api.get(f"statistics/events?period=minute&at={second + 1}&address={hexed(NFT)}")["results"]
    assert (top["signature"], top["logs"]) == ("Transfer(address,address,uint256)", events[second][NFT, TRANSFER])
    assert api.get("statistics/events?at=0") == {"bucket": None, "results": [], "coverage": ANY}

    for query, name in (("?period=week", "period"), ("?since=2&until=1", "since"), ("/logs", "address")):
        status, body = api.fetch(f"statistics{query}")
        assert (status, body["error"].partition(":")[0]) == (400, name)
    for path, count in (("", 3), (f"/logs?address={hexed(COIN)}", 4), ("/events", 5)):
        with CaptureQueriesContext(connection) as queries:
            api.get(f"statistics{path}")
        assert sum(query["sql"].startswith("SELECT") for query in queries) == count


def made_from(entry):
    def raw(text):
        return text and bytes.fromhex(text[2:])

    def transaction(receipt):
        logs = [(raw(log["address"]), raw(log["topics"][0]), b"") for log in receipt["logs"]]
        return Tx(raw(receipt["from"]), raw(receipt["to"]), int(receipt["effectiveGasPrice"], 16), logs)

    time, used, fee = (int(entry["block"][name], 16) for name in ("timestamp", "gasUsed", "baseFeePerGas"))
    return Made(time, list(map(transaction, entry["receipts"])), used, fee)


def test_a_chain_that_was_followed_core_only_stays_so_after_the_upgrade(sqlite):
    every = ["tokens", "balances", "contracts", "sourcify", "decoding", "4byte", "traces"]
    for chain_id, skipped in ((1, every), (2, ["traces"])):
        Chain.objects.filter(pk=new_chain(chain_id).pk).update(skipped=skipped)
    (name,) = (name for _, name in MigrationLoader(None).disk_migrations if name.endswith("_statistics"))
    import_module(f"indexer.migrations.{name}").keep_core_only(apps, None)
    core_only, other = Chain.objects.order_by("pk")
    assert (stages.chosen(core_only.skipped), other.skipped) == ([], ["traces"])
