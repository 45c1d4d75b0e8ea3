"""backfill, status, verify and rollback, and what they refuse."""

import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from indexer import history
from indexer.evm import records
from indexer.models import CORE_TABLES, Block, Log, TokenTransfer, Transaction, Withdrawal
from tests.support.databases import contents
from tests.support.nodes import free_port
from tests.support.processes import XCHAIN, backfill, command
from xchain.core import indexes

pytestmark = pytest.mark.cold


def status():
    return json.loads(command("status", "--json"))


def test_backfill_resumes_and_never_fetches_a_block_twice(database, new_node, api):
    node = new_node(150)
    backfill(node, "--from", 20, "--to", 29, "--core-only")
    backfill(node, "--from", 100, "--to", 120)
    (chain,) = status()["chains"]
    assert [chain[key] for key in ("head", "ranges", "gaps", "lag")] == [150, [[20, 29], [100, 120]], [[30, 99]], 30]

    assert backfill(node) == backfill(node) == "chain 138: blocks 0-150 indexed\n"
    assert sorted(int(n, 16) for n, whole in node.calls("eth_getBlockByNumber") if whole) == list(range(151))
    assert api.hashes() == node.hashes()
    assert "blocks 0-150" in command("status")


def test_two_backfills_start_at_once_on_an_empty_database(kind, new_database, new_node, spawn, api):
    database, node = new_database(kind, migrated=False), new_node(200)
    both = [spawn(*XCHAIN, "backfill", "--rpc", node.url, env=database.env) for _ in range(2)]
    assert [process.finish().returncode for process in both] == [0, 0]
    assert api.hashes() == node.hashes()
    assert status()["missing_indexes"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to", 50], "chain 138: blocks 41-50 not indexed. The node's head is block 40"),
        (["--from", 41], "chain 138 block 41: the node's head is block 40"),
        (["--from", 9, "--to", 3], "--to 3 lies below --from 9"),
        (["--from", "ten"], "'ten' is not a whole number"),
        (["--workers", 0], "not a whole number from 1"),
        (["--rpc", "localhost:8545"], "starts with http:// or https://"),
        (["--rpc", "http://me:pass/word@localhost"], "percent-encoded"),
        (["--unchecked", "138:roots"], "checks from header, transactions, receipts, withdrawals, bloom"),
        (["--unchecked", "5:header"], "names chain 5"),
        (["--chain", 5], "serves chain 138, and --chain names another"),
    ],
)
def test_backfill_explains_what_it_cannot_do(sqlite, node, options, message):
    with pytest.raises(CommandError, match=message):
        backfill(node, *options)


def test_backfill_gives_up_early_when_every_block_fails(sqlite, new_node, monkeypatch):
    node = new_node(200)
    monkeypatch.setattr(history, "MOST_FAILING", 20)
    node.edit = lambda method, params, result: result | {"gasUsed": "0x1"} if params[1:] == [True] else result
    with pytest.raises(CommandError, match=r"blocks 0-200 not indexed.*--unchecked 138:header"):
        backfill(node, "--workers", 1)
    assert status()["chains"][0]["parked_count"] < 40


def test_indexes_left_unbuilt_are_noticed_and_built(database, node, spawn):
    node.intercept = lambda request: '"0x20", true' in json.dumps(request) and (429, b"")
    with pytest.raises(CommandError, match="429"):
        backfill(node, "--workers", 1)
    assert len(status()["missing_indexes"]) == sum(len(model._meta.indexes) for model in CORE_TABLES) > 0
    assert spawn(*XCHAIN, "serve", "--port", 0, env=database.env).url
    assert indexes.missing(CORE_TABLES) == []


def test_a_terminal_gets_a_progress_bar(sqlite, node):
    ours, theirs = pty.openpty()
    env = os.environ | sqlite.env | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*XCHAIN, "backfill", "--rpc", node.url], env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert "━".encode() in shown
    assert b"41/41 blocks" in shown
    assert b"blocks/s, time left 0:00:00" in shown


def test_a_full_disk_loses_nothing(sqlite, new_node, api):
    node = new_node(200)
    backfill(node, "--to", 10)
    with connection.cursor() as cursor:
        pages = cursor.execute("PRAGMA page_count").fetchone()[0]
        cursor.execute(f"PRAGMA max_page_count = {pages + 20}")
    with pytest.raises(CommandError, match=r"chain 138 blocks \d+-\d+: .*disk is full"):
        backfill(node, "--workers", 1)
    assert "no faults" in command("verify")
    connection.close()
    backfill(node)
    assert api.hashes() == node.hashes()


def test_a_write_that_postgresql_refuses_half_way_leaves_no_part_of_a_block(new_database, node):
    new_database("postgresql")
    backfill(node, "--to", 3)
    before = contents()
    with connection.cursor() as cursor:
        cursor.execute("""
            CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
            CREATE TRIGGER no_room BEFORE INSERT ON indexer_tokentransfer FOR EACH ROW EXECUTE FUNCTION no_room()""")
    with pytest.raises(CommandError, match=r"chain 138 blocks \d+-\d+: .*No space left on device"):
        backfill(node)
    assert contents() == before


def change(model, **values):
    return lambda rows: model.objects.filter(pk=rows(model).first().pk).update(**values)


def delete(*models):
    return lambda rows: [rows(model).delete() for model in models]


DAMAGE = [
    change(Block, timestamp=1),
    change(Block, transaction_count=99),
    change(Block, number=3),
    change(Block, uncles_hash=None),
    change(Transaction, value=12345),
    change(Transaction, sender=b"x" * 20),
    change(Transaction, gas_used=1),
    change(Transaction, success=None),
    change(Log, data=b"x"),
    change(Log, log_index=50),
    change(Log, transaction_id=5),
    change(TokenTransfer, value=12345),
    change(Withdrawal, amount=1),
    lambda rows: rows(Log).first().delete(),
    delete(TokenTransfer),
    delete(Block),
    delete(*CORE_TABLES),
]


def test_verify_finds_every_kind_of_damage(database, node):
    backfill(node)
    number = min(
        {row.block_number for row in Withdrawal.objects.all()} & {t.block_number for t in TokenTransfer.objects.all()}
    )
    for damage in DAMAGE:
        backfill(node)
        assert command("verify", "--chain", 138) == "chain 138: 41 blocks checked; no faults\n"
        damage(lambda model: model.objects.filter(pk__range=(number << 23, (number + 1 << 23) - 1)).order_by("pk"))
        output = io.StringIO()
        with pytest.raises(CommandError, match="checks failed"):
            call_command("verify", stdout=output, stderr=output)
        assert f"chain 138 block {number}: " in output.getvalue()
        command("rollback", "--chain", 138, "--to", number - 1, "--yes")


def test_rows_outside_any_range_are_reported_not_retried(database, node):
    backfill(node, "--to", 4)
    Withdrawal.objects.create(id=7 << 23, index=0, validator_index=0, address=b"", amount=0)
    with pytest.raises(CommandError, match="checks failed"):
        command("verify")
    with pytest.raises(CommandError, match="outside any indexed range"):
        backfill(node, "--to", 10)


@pytest.mark.parametrize(("answer", "top"), [("y\n", 30), ("n\n", 40), ("", 40)])
def test_rollback_asks_first(sqlite, node, monkeypatch, answer, top):
    backfill(node)
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    with suppress(CommandError):
        assert "Remove blocks 31-40 of chain 138?" in command("rollback", "--chain", 138, "--to", 30)
    assert status()["chains"][0]["ranges"] == [[0, top]]


def test_an_unknown_chain_is_named(sqlite):
    with pytest.raises(CommandError, match="chain 9 is not in this database"):
        command("verify", "--chain", 9)


def test_another_program_s_database_is_left_untouched(kind, new_database):
    new_database(kind, migrated=False)
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE invoices (id integer)")
    for name in ("status", "migrate"):
        with pytest.raises(CommandError, match=r"another program's tables \(invoices\)"):
            command(name)
    assert connection.introspection.table_names() == ["invoices"]


def test_a_newer_release_s_database_is_refused(sqlite):
    MigrationRecorder(connection).record_applied("indexer", "9999_later")
    with pytest.raises(CommandError, match="newer xchain"):
        command("status")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"DATABASE_URL": "mysql://me:hunter2@localhost/x"}, "DATABASE_URL must be a URL that starts with"),
        ({"DATABASE_URL": "postgresql://me:hunter2@127.0.0.1:{port}/x"}, "Connection refused"),
        ({"DATABASE_URL": "postgresql://me:hunter2/x@127.0.0.1/x"}, "DATABASE_URL is malformed"),
        ({"XCHAIN_PUBLIC": "maybe"}, "XCHAIN_PUBLIC must be true or false"),
        ({"XCHAIN_POLL_SECONDS": "-1"}, "XCHAIN_POLL_SECONDS must be a number above 0"),
        ({"XCHAIN_HOME": "/dev/null/x"}, "cannot make the folder"),
    ],
)
def test_bad_settings_are_one_line(spawn, env, message):
    process = spawn(
        *XCHAIN, "status", env={name: value.format(port=free_port()) for name, value in env.items()}
    ).finish()
    assert process.returncode == 1
    assert message in process.output
    assert process.output.count("\n") == 1
    assert "hunter2" not in process.output


def test_rows_are_written_in_the_order_of_their_models_fields():
    for model, record in (
        (Block, records.Header),
        (Transaction, records.Transaction),
        (Withdrawal, records.Withdrawal),
    ):
        names = tuple(field.name for field in model._meta.concrete_fields)
        assert names[-len(record.__struct_fields__) :] == record.__struct_fields__


def test_a_token_for_a_missing_login_is_refused_on_a_new_database(new_database):
    new_database(migrated=False)
    with pytest.raises(CommandError, match="user ada does not exist"):
        command("drf_create_token", "ada")


def test_verify_does_not_pass_a_database_without_chains(sqlite):
    with pytest.raises(CommandError, match="has no chains, so nothing was verified"):
        command("verify")
