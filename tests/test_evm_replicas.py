"""Replicas of the EVM index, from real servers."""

import hashlib
import json
import os
import random
import time
from contextlib import ExitStack, suppress

import pytest
import zstandard
from django.core.management import CommandError
from websockets.sync.client import connect

from indexer.models import Block, Chain, Holding, Log, Token, Trace, Transaction
from tests.support import databases, shared
from tests.support.api import Api
from tests.support.processes import XCHAIN, backfill, backfill_all, command, eventually
from tests.support.relay import Relay
from tests.support.replicas import QUICK, Proxy, Server, answers
from tests.support.shared import CHAINS, DO_NOT_RECOMPUTE
from xchain.console import halts


@pytest.fixture
def serve(new_database, spawn):
    """Indexes a node into a new database, and serves that."""

    def make(node, *options, kind="sqlite", **env):
        database = new_database(kind)
        backfill_all(node, *options)
        return Server(spawn, database, **env)

    return make


@pytest.fixture
def proxy():
    with ExitStack() as made:
        yield lambda target: made.enter_context(Proxy(target))


def replicate(*sources, options=()):
    return command("replicate", *(part for source in sources for part in ("--source", source.url)), *options)


def replica_status(api):
    return api.chain()["replica"]


def forked(new_node, length=40, depth=30):
    """A chain that is valid in itself, and leaves the fixture's after block 10."""
    node = new_node()
    node.reorg(depth, length - 40 + depth)
    return node


@pytest.mark.parametrize(("source_kind", "replica_kind"), [("sqlite", "postgresql"), ("postgresql", "sqlite")])
def test_a_replica_has_the_rows_and_answers_of_its_source(
    new_node, serve, new_database, api, source_kind, replica_kind
):
    source = serve(new_node(120), kind=source_kind)
    expected = databases.contents()
    new_database(replica_kind)
    assert "chain 138: has blocks 0-120" in replicate(source)
    assert databases.contents() == expected
    assert answers(api) == answers(source.api)
    assert (replica_status(api)["trust"], "trusted" in command("status")) == ("trusted", True)
    assert "no faults" in command("verify", "--stream", "evm/138/main")


def test_the_stream_has_status_events_and_proofs(node, new_database, spawn):
    source = Server(
        spawn, new_database(), "run", "--rpc", node.url, MERKLE_EPOCH_SIZE="8", TRANSPARENCY_RATE_LIMIT="9999"
    )
    eventually(lambda: source.status()["ranges"] == [[0, 40]])
    assert [(row["dbType"], row["coin"], row["ranges"]) for row in source.api.get("/catalog")["databases"]] == [
        ("evm", "138", [[0, 40]])
    ]
    assert source.api.get("/status")["138"]["main"]["evm"]["block_hash"] == node.hashes()[-1][2:]

    def proven(height):
        proof = source.api.get(f"/transparency/evm/138/main/proof/{height}")
        value = hashlib.sha256(node.hashes()[height][2:].encode()).hexdigest()
        for step in proof.get("proof", ()):
            value = hashlib.sha256(
                (step["hash"] + value if step["position"] == "left" else value + step["hash"]).encode()
            ).hexdigest()
        return value == proof.get("merkleRoot")

    eventually(lambda: all(map(proven, (1, 8, 9, 40))))
    with connect(f"ws{source.url[4:]}/subscribe/evm/138/main") as subscription:
        assert json.loads(subscription.recv(5))["block_height"] == 40
        node.reorg(1, 2)
        heard = []
        while not heard or heard[-1].get("block_index") != 41:
            heard.append(json.loads(subscription.recv(10)))
    assert [(event["type"], event["block_index"]) for event in heard] == [("reorg", 40), ("block", 40), ("block", 41)]
    assert [event["block_hash"] for event in heard[1:]] == [digest[2:] for digest in node.hashes()[40:]]
    eventually(lambda: proven(40))
    assert source.api.get("/transparency/evm/138/main/proof/41") == {"error": "epoch not yet committed"}
    assert source.api.get("/transparency/evm/138/main/root/latest")["end_block"] == 40
    page = source.api.get("/transparency/evm/138/main/roots?page=1&limit=3")
    assert (page["total"], [row["block_index"] for row in page["results"]]) == (42, [38, 37, 36])
    for path, status in {
        "schema/evm/138/main": 400,
        "snapshot/evm/138/main/since/42": 404,
        "snapshot/evm/5/main": 404,
        "snapshot/evm/138/main?part=x": 400,
        "notes/evm/138/main/tokens?after=z": 400,
    }.items():
        assert source.api.fetch(f"/{path}")[0] == status


def test_real_blocks_of_every_chain_reach_a_replica_of_a_replica(new_database, spawn):
    source, waivers = new_database(), {}
    for label, (chain_id, _) in CHAINS.items():
        names = shared.block_names(f"{label}-[0-9]*")
        url = shared.replay(spawn, *(shared.path(f"evm/blocks/{name}") for name in names), "--chain-id", chain_id)
        for name in names:
            number, waived = (
                name.rpartition("-")[2],
                "header,transactions,receipts" if name in DO_NOT_RECOMPUTE else "none",
            )
            backfill(url, "--from", number, "--to", number, "--unchecked", f"{chain_id}:{waived}")
            waivers |= {chain_id: waived} if name in DO_NOT_RECOMPUTE else {}
    options = [part for chain_id, waived in waivers.items() for part in ("--unchecked", f"{chain_id}:{waived}")]
    servers = [Server(spawn, source)]
    new_database("postgresql")
    with pytest.raises(CommandError, match="add --unchecked 25:"):  # the source's waiver is not the replica's
        replicate(servers[0], options=["--chain", 25])
    assert not Block.objects.exists()
    for kind in ("postgresql", "sqlite"):
        database = new_database(kind)
        replicate(servers[-1], options=options)
        servers.append(Server(spawn, database))
    for chain_id, _ in CHAINS.values():
        first, *copies = (
            {
                name: Api(s.url, chain_id).all(name)
                for name in ("blocks", "transactions", "logs", "token-transfers", "withdrawals")
            }
            for s in servers
        )
        assert first["blocks"] and copies == [first, first]


def test_from_and_chain_limit_it_and_gaps_are_left(new_node, new_database, spawn, api):
    database, node = new_database(), new_node()
    for first, last in ((3, 9), (20, 40)):
        backfill_all(node, "--from", first, "--to", last)
    backfill_all(new_node(chain_id=5))
    source = Server(spawn, database)
    with pytest.raises(CommandError, match="cannot be a replica"):
        replicate(source)
    new_database()
    assert replicate(source, options=["--chain", 138, "--from", 5]) == "chain 138: has blocks 5-9, 20-40\n"
    with pytest.raises(CommandError, match="no source serves chain 7"):
        replicate(source, options=["--chain", 7])
    new_database()
    pin = f"30:{node.hashes()[30]}"  # no link leads from it across the gap
    assert "has blocks 20-40" in replicate(source, options=["--chain", 138, "--trusted-block", pin])


def test_an_interrupted_bootstrap_goes_on_where_it_stopped(new_node, serve, new_database, proxy, spawn):
    source = proxy(serve(new_node(300)))
    expected, database = databases.contents(), new_database()
    source.edit = lambda path, page: time.sleep(0.3 if page["first"] and "blocks" in path else 0)
    process = spawn(*XCHAIN, "replicate", "--source", source.url, "--workers", 1, env=database.env | QUICK)
    eventually(lambda: Block.objects.count() > 10)
    process.kill()
    process.wait()
    had, source.paths, source.edit = Chain.objects.get().indexed(), [], lambda path, page: None
    assert 0 < len(had[0]) < 300
    command("replicate")
    assert min(int(p.split("/since/")[1].split("?")[0]) for p in source.paths if "part=blocks" in p) == had[0].stop
    assert databases.contents() == expected


@pytest.mark.parametrize("way", ["anchor", "pin", "majority"])
@pytest.mark.parametrize("alone", [True, False])
def test_a_forged_chain_is_never_visible(node, new_node, serve, new_database, api, way, alone):
    liar = serve(forged := forked(new_node, 60))
    honest = [] if alone else [serve(node) for _ in range(1 + (way == "majority"))]
    if way == "majority" and alone:
        honest = [serve(node)]  # one against one
    new_database()
    options = {"anchor": ["--anchor", node.url], "pin": ["--trusted-block", f"38:{node.hashes()[38]}"], "majority": []}[
        way
    ]
    options += ["--reorg-limit", 5]
    node.requests.clear()
    if alone:
        with pytest.raises(CommandError, match="halted"):
            replicate(liar, *honest, options=options)
        assert set(api.hashes()) <= set(node.hashes()[:11])
        with pytest.raises(CommandError, match="halt clear --stream evm/138/main"):
            command("replicate")
        assert api.fetch("/health")[0] == 503
        [(subject, sides)] = halts.of_chain(Chain.objects.get().halt).differences  # the console reads its wording
        number = int(subject.removeprefix("Block "))
        assert [side.same + side.different for side in sides] == [own.hashes()[number] for own in (forged, node)]
        assert "cleared the halt" in command("halt", "clear", "--stream", "evm/138/main")
    else:
        replicate(liar, *honest, options=options)
        assert api.hashes() == node.hashes()
        status = replica_status(api)
        assert (status["trust"], status["sources_evicted"]) == (
            {"anchor": "anchored", "pin": "pinned"}.get(way, way),
            [liar.url],
        )
    assert not any(params[1] for params in node.calls("eth_getBlockByNumber"))
    assert not node.calls("eth_getBlockReceipts")


def test_a_pin_catches_a_source_that_only_claims_to_have_it(new_node, serve, new_database, proxy, api, monkeypatch):
    monkeypatch.setattr("sync.evm.authority._CHECKPOINT", 16)
    node, other = new_node(), forked(new_node)
    honest, liar = serve(node), serve(other)
    two_faced = proxy(honest)
    two_faced.edit = lambda path, page: (
        two_faced.http.request("GET", liar.url + path).data if "part=blocks" in path else None
    )
    new_database()
    options = ["--trusted-block", f"40:{node.hashes()[40]}", "--workers", 1]
    with pytest.raises(CommandError, match="on the real chain"):
        replicate(two_faced, options=options)
    assert set(api.hashes()) <= set(node.hashes()[:11])
    replicate(honest, options=options)
    assert api.hashes() == node.hashes()


@pytest.mark.parametrize("cause", ["receipts root", "header does not hash"])
def test_a_source_whose_rows_do_not_fit_its_hashes_is_dropped(node, serve, new_database, api, cause):
    liar = serve(node)
    if cause == "receipts root":
        Log.objects.filter(pk=Log.objects.order_by("pk")[20].pk).update(data=b"stolen")
    else:
        Block.objects.filter(number=40).update(timestamp=1)
    honest = serve(node)
    new_database()
    with pytest.raises(CommandError, match=f"every source was caught lying.*{cause}"):
        replicate(liar)
    assert not Log.objects.filter(data=b"stolen").exists()
    new_database()
    replicate(liar, honest)
    assert (answers(api), replica_status(api)["sources_evicted"]) == (answers(honest.api), [liar.url])


def test_traces_are_voted_on_and_a_source_without_any_abstains(node, serve, new_database, api):
    liar = serve(node)
    first, *_, last = Trace.objects.order_by("pk")
    Trace.objects.filter(pk=last.pk).update(frames=first.frames)
    honest, second, bare = serve(node), serve(node), serve(node, "--core-only")
    for sources in ((liar, honest, second), (bare, honest)):
        new_database()
        replicate(*sources)
        assert Trace.objects.get(pk=last.pk).frames == last.frames
        assert [bool(source["disputed"]) for source in replica_status(api)["sources"]] == [s is liar for s in sources]
    new_database()
    with pytest.raises(CommandError, match="disagree on its traces"):
        replicate(liar, honest)
    assert not Trace.objects.filter(pk=last.pk).exists()


def test_a_price_that_does_not_follow_from_the_fees_needs_a_majority(node, serve, new_database, api):
    liar = serve(node, "--core-only")
    Transaction.objects.filter(pk=Transaction.objects.earliest("pk").pk).update(effective_gas_price=1)
    honest = [serve(node, "--core-only") for _ in range(2)]
    new_database()
    replicate(liar, *honest)
    assert api.all("transactions") == honest[0].api.all("transactions")


def test_a_state_sync_that_only_one_source_has_is_outvoted(serve, new_database, spawn, api):
    name = next(
        n for n in shared.block_names("polygon-*") if int(shared.block(n)["block"]["transactions"][-1]["from"], 16) == 0
    )
    url, number = shared.replay(spawn, shared.path(f"evm/blocks/{name}"), "--chain-id", 137), name.rpartition("-")[2]
    sources = []
    for lies in (True, False, False):
        sources.append(serve(url, "--from", number, "--to", number, "--core-only"))
        Log.objects.filter(pk=Log.objects.latest("pk").pk * lies).update(data=b"minted")
    new_database()
    replicate(*sources)
    assert Api(chain_id=137).all("logs") == Api(sources[1].url, 137).all("logs") != Api(sources[0].url, 137).all("logs")


@pytest.mark.parametrize(("cause", "edit"), [
    ("not zstd", lambda page: b"<html>"),
    ("expands to more than", lambda page: zstandard.compress(bytes(2**28 + 1))),
    ("version 2", lambda page: page.update(version=2)),
    ("of chain 5", lambda page: page.update(chain_id="5")),
    ("malformed", lambda page: page["rows"][0].pop() and None),
])  # fmt: skip
def test_a_malformed_page_is_refused_with_its_cause(node, serve, new_database, proxy, cause, edit):
    source = proxy(serve(node, "--core-only"))
    source.edit = lambda path, page: edit(page) if "part=blocks" in path else None
    new_database()
    with pytest.raises(CommandError, match=cause):
        replicate(source)
    assert not Block.objects.exists()


def test_corrections_abis_and_signatures_follow_later(node, serve, new_database, api, tmp_path):
    source = serve(node)
    replica = new_database()
    replicate(source)
    source.database.use()
    wrong = Holding.objects.filter(standard=20).order_by("pk").first()
    Holding.objects.filter(pk=wrong.pk).update(balance=1)
    Token.objects.update(read_at=39)
    command("reconcile")
    transfer = {
        "type": "event",
        "name": "Transfer",
        "inputs": [
            {"name": name, "type": kind, "indexed": kind == "address"}
            for name, kind in (("src", "address"), ("dst", "address"), ("wad", "uint256"))
        ],
    }
    (tmp_path / "abi.json").write_text(json.dumps([transfer]))
    token = "0x" + wrong.token.hex()
    command("abi", "add", "--chain", 138, "--address", token, tmp_path / "abi.json")
    command("signature", "add", "unheardOf(uint8)")
    node.mine(5)
    backfill_all(node)
    theirs = answers(source.api)
    assert len(theirs["balance-corrections"]) == 1
    theirs["balance-corrections"][0]["summed"] = str(wrong.balance)  # the replica's own sum
    for database in (replica, new_database()):
        database.use()
        replicate(source)
        assert answers(api) == theirs
        for path in (
            f"contracts/{token}",
            f"contracts/{token}/abi",
            f"logs?address={token}&event=Transfer&limit=1000",
            "signatures/0x" + _selector("unheardOf(uint8)"),
        ):
            assert api.fetch(path) == source.api.fetch(path)
        assert "wad" in str(api.all("logs", address=token))


def _selector(signature):
    from eth_utils import keccak

    return keccak(text=signature)[:4].hex()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATION_SEEDS", 1))))
def test_source_replica_and_its_replica_agree_after_reorgs_dropped_links_and_kills(new_node, new_database, spawn, seed):
    rng, node = random.Random(seed), new_node(60, seed)
    kinds = ("sqlite", "postgresql")[:: rng.choice([1, -1])] * 2
    servers, relays = [Server(spawn, new_database(kinds[0]), "run", "--rpc", node.url, "--workers", 1)], []
    with ExitStack() as links:
        for kind in kinds[1:3]:
            eventually(lambda: servers[-1].api.fetch("/status/evm/138/main")[0] == 200)
            relays.append(links.enter_context(Relay(servers[-1].port)))
            servers.append(Server(spawn, new_database(kind), "run", "--source", relays[-1].url, "--workers", 1))
        for _ in range(25):
            node.reorg(depth := rng.choice([0, 0, 1, 4]), depth + rng.randint(1, 3))
            for relay in relays:
                relay.up |= rng.random() < 0.5
            if (fault := rng.random()) < 0.2:
                rng.choice(relays).cut()
            elif fault < 0.35:
                (victim := rng.choice(servers)).kill()
                victim.start()
            time.sleep(rng.choice([0, 0.2, 0.6]))
        for relay in relays:
            relay.up = True

        def alike():
            with suppress(OSError, AssertionError):
                done = all(
                    s.api.hashes() == node.hashes() and not s.api.chain()["stages"]["traces"]["pending"]
                    for s in servers
                )
                return done and answers(servers[0].api) == answers(servers[1].api) == answers(servers[2].api)

        with suppress(AssertionError):
            eventually(alike, 60)
        assert answers(servers[0].api) == answers(servers[1].api) == answers(servers[2].api)
        assert servers[2].api.hashes() == node.hashes()
        assert (servers[2].status()["trust"], servers[2].status()["sources_evicted"]) == ("trusted", [])
        eventually(lambda: all(server.api.fetch("/health")[0] == 200 for server in servers), 20)
