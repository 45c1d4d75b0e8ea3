"""A database that any earlier release wrote opens whole, and goes on."""

from contextlib import ExitStack

import pytest
from django.contrib.auth import authenticate
from django.core.management import CommandError
from django.db import connection
from rest_framework.authtoken.models import Token

from indexer import registry
from indexer.abi.files import Abi
from indexer.models import Chain, ContractAbi, ParkedBlock, Reorg
from tests.support import releases
from tests.support.databases import contents
from tests.support.processes import backfill_all, command
from tests.support.recorded_server import STAGES, RecordedServer
from tests.support.releases import EPOCHS, INDEXED, LOGIN, REPLICATED, WITH_A_GAP
from tests.support.replicas import Server
from xchain import server

GROWING = ("django_migrations", "django_content_type", "auth_permission")
DEFINITIONS = {
    "sqlite": "SELECT name, CASE WHEN type != 'table' THEN sql END FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'",
    "postgresql": """
        SELECT indexname::text, indexdef FROM pg_indexes WHERE schemaname = 'public' UNION ALL
        SELECT proname, prosrc FROM pg_proc WHERE pronamespace = 'public'::regnamespace UNION ALL
        SELECT table_name || '.' || column_name, data_type || is_nullable FROM information_schema.columns
        WHERE table_schema = 'public'""",
}


def schema():
    with connection.cursor() as cursor:
        cursor.execute(DEFINITIONS[connection.vendor])
        return dict(cursor.fetchall()), {table: sorted(names) for table, names in releases.columns().items()}


def narrowed(now, then):
    """Without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: narrowed(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(narrowed, now, then))
    return now


@pytest.mark.parametrize("release", releases.NAMES)
def test_a_database_of_an_earlier_release_opens_whole(release, kind, new_database, spawn, settings):
    files = releases.load(release)
    releases.restore(upgraded := new_database(kind, migrated=False), files[kind])
    assert not releases.empty_tables()
    columns = releases.columns()
    before = {table: releases.rows(table, names) for table, names in columns.items()}

    server.prepare()
    for table, names in columns.items():  # a migration that reshapes rows on purpose must say here how
        now = releases.rows(table, names)
        assert [row for row in now if table not in GROWING or row in before[table]] == before[table], table
    assert command("verify").count("blocks checked; no faults") == 3

    with ExitStack() as stack:
        nodes = {
            int(at): stack.enter_context(releases.node_with(each, int(at))) for at, each in files["blocks.json"].items()
        }
        for chain_id in (INDEXED, WITH_A_GAP):
            Chain.objects.filter(chain_id=chain_id).update(rpc_urls=[nodes[chain_id].url])

        served = Server(spawn, upgraded, **EPOCHS)
        for path, then in files[f"{kind}.json"].items():
            assert narrowed(served.api.get(path), then) == then, path
        served.kill()
        settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.PBKDF2PasswordHasher"]
        assert authenticate(**LOGIN) == Token.objects.get().user
        upgraded_schema, abis = schema(), list(ContractAbi.objects.order_by("pk"))

        fresh = new_database(kind)
        assert upgraded_schema == schema()
        for node in nodes.values():
            backfill_all(node, "--workers", 1)
        for abi in abis:
            registry.add(Chain.objects.get(chain_id=INDEXED), abi.address, Abi(abi.abi, ""), "public", verified=False)
        backfill_all(nodes[INDEXED], "--workers", 1)
        expected, source = contents(), Server(spawn, fresh)

        upgraded.use()
        for chain_id in (INDEXED, WITH_A_GAP):
            backfill_all(nodes[chain_id], "--workers", 1)
        command("replicate", "--source", source.url, "--chain", REPLICATED, "--workers", 1)
    assert list(Reorg.objects.order_by("pk").values_list("chain__chain_id", "depth")) == [
        (INDEXED, 2), (INDEXED, 8), (WITH_A_GAP, 1), (REPLICATED, 2)
    ]  # fmt: skip
    assert (contents(), ParkedBlock.objects.count()) == (expected, 0)
    command("verify")


# As the first release left them. The rest of an XChain replica is its source's schema, and no migration touches it.
BOOKKEEPING = [
    """CREATE OR REPLACE TABLE sync_state (state_key VARCHAR(64) NOT NULL PRIMARY KEY, state_value TEXT,
       updated_at DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)""",
    """CREATE OR REPLACE TABLE sync_halt (id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
       db_type VARCHAR(16) NOT NULL, block_index BIGINT UNSIGNED NOT NULL, reason VARCHAR(64) NOT NULL, mismatches TEXT,
       sources TEXT, detected_at DATETIME DEFAULT CURRENT_TIMESTAMP, cleared_at DATETIME,
       KEY sync_halt_active (db_type, cleared_at))""",
    "INSERT INTO sync_state (state_key, state_value) VALUES ('source:indexer', '{url}')",
    """INSERT INTO sync_halt (db_type, block_index, reason, mismatches, sources)
       VALUES ('indexer', 13, 'cross-source-divergence', '[]', '["{url}"]')""",
]


def test_an_xchain_replica_keeps_its_halt_and_its_source(sqlite, network):
    source, replica = network.enter_context(RecordedServer("indexer", STAGES[1])), network.database()
    network.replicate(replica, source)
    for statement in BOOKKEEPING:
        replica.sql(statement.format(url=source.url))
    source.play(STAGES[2])
    source.requests.clear()
    with pytest.raises(CommandError, match="cross-source-divergence"):
        command("replicate")
    command("halt", "clear", "--stream", "indexer/bitcoin/regtest")
    assert "at block 30" in command("replicate")
    snapshots = [path for _, path, *_ in source.requests if "/snapshot/" in path]
    assert snapshots and all("since" in path for path in snapshots)
