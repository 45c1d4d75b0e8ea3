"""A client with several sources, whose lookup ids differ."""

import os
import random
import time

import pytest
from django.core.management import CommandError

from tests.support.ledger_model import Chain, Indexer
from tests.support.ledger_sources import Sources, actions, changing
from tests.support.ledger_watcher import Watcher
from tests.support.mariadb import LOG
from tests.support.network import converges
from tests.support.processes import eventually
from tests.support.recorded_server import STAGES, RecordedServer, events
from tests.support.relay import Relay


@pytest.fixture
def chain():
    return Chain(3, 8).mine(1, ["send", "issue", "stake"])


@pytest.mark.parametrize("when", ["bootstrap", "catch-up", "live"])
@pytest.mark.parametrize(("table", "column"), [("sends", "amount"), ("tokens", "max_supply")])
def test_two_sources_that_differ_where_no_hash_looks_halt(network, chain, when, table, column):
    sources, replica = Sources(network, chain, 2), network.database()
    if when != "bootstrap":
        network.replicate(replica, *sources.servers)
    before = replica.content(LOG)
    if when == "live":
        client = network.client(replica, *sources.servers)
        eventually(lambda: all(server.status()["subscribers"] for server in sources.servers))
    sources.indexers[0].lie = changing(table, column, actions(chain))
    sources.show(chain.mine(1, ["send", "issue"]))
    if when == "live":
        eventually(replica.halt, 20)
        assert (client.fetch("/health").status, "DISCREPANCY_ALERT" in client.process.output) == (503, True)
        assert client.status()["halt"]["mismatches"][0]["field"] == table
    else:
        with pytest.raises(CommandError, match=table):
            network.replicate(replica, *sources.servers)
    covered = {name: rows for name, rows in replica.content(LOG).items() if not name.startswith("index_")}
    assert (replica.halt(), replica.height(), covered.items() <= before.items()) == (
        "cross-source-divergence",
        (before and 9) or None,
        True,
    )


def test_it_waits_for_a_quorum_and_one_source_cannot_roll_it_back(network, chain):
    sources, replica = Sources(network, chain, 2), network.database()
    client = network.client(replica, *sources.servers)
    client.reaches(9)
    assert (client.status()["trust"], "which chain is real" in client.status()["rests_on_one_source"]) == (
        "quorum",
        False,
    )
    sources.show(chain.mine(3), 0)
    eventually(lambda: client.fetch("/health").status == 503, 10)
    time.sleep(2)
    assert (replica.height(), client.status()["waiting"]) == (9, "waiting for a quorum on block 10")
    sources.show(chain.fork(0).drop(1), 1)
    client.reaches(11)
    sources.show(chain, 1)
    client.reaches(12)

    sources.show(chain.drop(4), 0)
    eventually(lambda: client.status()["waiting"], 10)
    time.sleep(1)
    assert replica.height() == 12
    sources.show(chain.mine(1))
    converges(replica, sources.indexers[0].database)

    sources.show(chain.fork(1).mine(1, ["send"]), 0)
    sources.show(chain.fork(2).mine(1, ["send"]), 1)
    assert (eventually(replica.halt, 20), replica.height()) == ("cross-source-divergence", 9)


def test_a_lagging_source_and_a_liar_together_cannot_roll_it_back(network, chain):
    sources, replica = Sources(network, chain, 3), network.database()
    sources.show(longer := chain.fork(1).mine(3), 0, 1)
    client = network.client(replica, *sources.servers)
    client.reaches(12)
    sources.show(chain, 0)
    eventually(lambda: client.status()["waiting"], 10)
    time.sleep(1)
    assert replica.height() == 12
    sources.show(longer.mine(1), 1, 2)
    converges(replica, sources.indexers[1].database)


@pytest.mark.parametrize("same_ids", [True, False])
def test_failover_proves_the_lookups_equal_or_bootstraps_again(network, chain, same_ids):
    indexers = [Indexer(network.database(), offset=0 if same_ids else at).show(chain) for at in range(3)]
    servers = [network.server(indexer.database) for indexer in indexers]
    client = network.client(replica := network.database(), *servers)
    client.reaches(9)
    assert client.status()["rows_from"] == servers[0].url
    servers[0].kill()
    chain.mine(2)
    for indexer in indexers[1:]:
        indexer.show(chain)
    converges(replica, indexers[1].database)
    assert (client.status()["rows_from"], servers[1].status()["snapshots_served"]) == (
        servers[1].url,
        0 if same_ids else 1,
    )


def test_a_voter_that_keeps_lying_is_evicted(network, chain):
    sources = Sources(network, chain, 3)
    client = network.client(network.database(), *sources.servers)
    client.reaches(9)
    sources.indexers[2].lie = changing("sends", "amount", actions(chain))
    for _ in range(5):
        sources.show(chain.mine(1, ["send"]))
        client.reaches(chain.height)
    eventually(lambda: client.status()["sources_evicted"] == [sources.servers[2].url], 10)
    assert (client.status()["source_quorum"], client.fetch("/health").status) == (2, 200)


def test_a_repair_needs_the_quorum(network, chain):
    sources, replica = Sources(network, chain, 2), network.database()
    network.replicate(replica, *sources.servers)
    before = replica.content()
    sources.indexers[0].database.sql("UPDATE sends SET amount = '666' LIMIT 1")
    with pytest.raises(CommandError, match="cross-source-divergence"):
        network.replicate(replica, *sources.servers)
    assert replica.content() == before


def test_a_repair_that_cannot_be_confirmed_holds_up_nothing_else(network):
    old, source = (
        network.enter_context(RecordedServer("indexer", STAGES[1])),
        network.database().stage("indexer", STAGES[1]),
    )
    server, replica = network.server(source), network.database()
    network.replicate(replica, server, old)
    source.sql("UPDATE sends SET amount = '666'")
    client = network.client(replica, server, old)
    eventually(lambda: "waiting for a quorum" in (client.status()["audit_problem"] or ""), 20)
    source.sql("INSERT INTO events (code) VALUES ('later')")
    converges(replica, source, without=["sends"])
    assert (replica.sql("SELECT * FROM sends WHERE amount = '666'"), bool(client.status()["audit_problem"])) == (
        [],
        True,
    )


@pytest.mark.parametrize("kind", ["indexer", "decoder"])
@pytest.mark.parametrize("old_first", [True, False])
def test_xchain_sync_and_xchain_vote_together(network, kind, old_first):
    old, source = network.enter_context(RecordedServer(kind, STAGES[1])), network.database().stage(kind, STAGES[1])
    servers = [old, network.server({kind: source})]
    client = network.client({kind: (replica := network.database())}, *servers[:: 1 if old_first else -1])
    client.reaches(12, kind)
    eventually(lambda: old.sockets)
    for stage, height in ((2, 30), (3, 26), (4, 31)):
        source.stage(kind, STAGES[stage])
        old.play(STAGES[stage])
        client.reaches(height, kind)
    assert (replica.halt(), "DISCREPANCY" in client.process.output) == (None, False)
    assert "integers above 2^53" in client.status(kind)["rests_on_one_source"]


def test_two_xchain_sync_sources_are_compared_row_by_row(network):
    servers = [network.enter_context(RecordedServer("indexer", STAGES[1])) for _ in range(2)]
    client = network.client(replica := network.database(), *servers)
    client.reaches(12)
    eventually(lambda: all(server.sockets for server in servers))
    time.sleep(1)
    line = events("indexer", STAGES[2])[0]
    servers[0].send(line.replace('"fee":', '"fee":1'))
    servers[1].send(line)
    assert (eventually(replica.halt, 20), replica.height()) == ("cross-source-divergence", 12)


LIES = [("sends", "amount"), ("credits", "amount"), ("tokens", "max_supply"), ("stakes", "amount"), ("mints", "amount")]


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATION_SEEDS", 2))))
def test_simulation_with_a_liar_reorgs_dropped_links_and_kills(network, seed):
    rng, chain, liar = random.Random(seed), Chain(seed, 6), seed % 3
    sources = Sources(network, chain, 3)
    relays = [network.enter_context(Relay(server.port)) for server in sources.servers]
    replica = network.database()
    watcher = Watcher(network.database(replica.name))
    watcher.allow(chain)
    watcher.start()
    client, honest = (
        network.client(replica, *relays, HASH_CONFIRM_TIMEOUT="1200"),
        [at for at in range(3) if at != liar],
    )

    for step in range(30):
        chain.drop(rng.choice([0, 0, 0, 1, 3])).mine(rng.choice([1, 1, 3]) + (chain.height < 6))
        watcher.allow(chain)
        if step == 4 or (step > 4 and rng.random() < 0.15):
            table, column = rng.choice(LIES)
            sources.indexers[liar].lie = changing(table, column, rng.choice([0, actions(chain) - 5]))
        for at in rng.sample(range(3), 3):
            if at == liar and step > 4 and rng.random() < 0.2:
                sources.show(chain.fork(step).drop(2).mine(3), at)
            elif rng.random() < 0.9:
                sources.show(chain, at)
        fault, at = rng.random(), rng.randrange(3)
        for relay in relays:
            relay.up |= rng.random() < 0.4
        if fault < 0.15:
            relays[at].cut()
        elif fault < 0.3:
            (node := rng.choice([client, sources.servers[at]])).kill()
            node.start()
        time.sleep(rng.choice([0, 0.2]))
        if step % 3 == 0:  # given the chance, it must recover, whatever the liar says
            for relay in relays:
                relay.up = True
            sources.show(chain, *honest)
            eventually(lambda: watcher.faults or watcher.latest == chain.blocks[-1].time, 40)

    for relay in relays:
        relay.up = True
    watcher.allow(chain.mine(1, ["send", "mint", "issue", "stake"]))
    sources.show(chain)
    wanted = {sources.indexers[at].database for at in honest}
    try:
        eventually(lambda: watcher.faults or any(replica.content() == source.content() for source in wanted), 60)
    finally:
        watcher.done = True
        watcher.join()
        print(client.status())
    assert (watcher.faults, replica.halt()) == ([], None)
