"""Databases that earlier releases wrote. `scripts/record-release` adds one."""

import io
import json
import subprocess
import tarfile

from django.db import connection

from indexer.demo.chain import DemoChain
from indexer.demo.world import COIN, SPLITTER
from tests.support import forge
from tests.support.nodes import Recorded, ScriptedNode
from tests.support.processes import ROOT

FOLDER = ROOT / "tests" / "releases"
SUFFIX = ".tar.xz"
NAMES = sorted(path.name.removesuffix(SUFFIX) for path in FOLDER.glob(f"*{SUFFIX}"))
INDEXED, WITH_A_GAP, REPLICATED = 138, 139, 140
LOGIN = {"username": "ada", "password": "only in this fixture"}
EPOCHS = {"MERKLE_EPOCH_SIZE": "4"}
TRANSIENT = {"indexer_claim", "xchain_process", "xchain_pace"}  # their rows are about what runs just now


def save(name, files):
    with tarfile.open(FOLDER / f"{name}{SUFFIX}", "w:xz") as archive:
        for file_name, data in files.items():
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            (member := tarfile.TarInfo(file_name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))


def load(name):
    with tarfile.open(FOLDER / f"{name}{SUFFIX}") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    return {file_name: json.loads(data) if file_name.endswith(".json") else data for file_name, data in files.items()}


def dump(database):
    if database.url:
        return subprocess.check_output(["pg_dump", "--no-owner", "--no-privileges", "--dbname", database.url])
    with connection.cursor() as cursor:
        cursor.execute("VACUUM INTO %s", [str(database.home / "copy")])
    return (database.home / "copy").read_bytes()


def restore(database, data):
    if database.url:
        command = ["psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", database.url]
        subprocess.run(command, input=data, check=True, stdout=subprocess.DEVNULL)
    else:
        (database.home / "xchain.sqlite3").write_bytes(data)


def columns():
    """Of every table, whichever release made it. SQLite's full-text indexes are left to the searches."""
    with connection.cursor() as cursor:
        return {
            table: [column.name for column in connection.introspection.get_table_description(cursor, table)]
            for table in connection.introspection.table_names()
            if "_words" not in table
        }


def rows(table, names):
    with connection.cursor() as cursor:
        cursor.execute(f'SELECT {", ".join(map(connection.ops.quote_name, names))} FROM "{table}"')
        return sorted(map(repr, cursor.fetchall()))


def empty_tables():
    return {table for table, names in columns().items() if not rows(table, names)} - TRANSIENT


def node_with(entries, chain_id):
    """Serves fixed blocks, so the demo is free to change. Its tokens keep their names; its splitter is a proxy."""
    (deployed := DemoChain()).mine()
    chain = Recorded(entries, chain_id)
    chain.worlds = dict.fromkeys(range(100), deployed.worlds[1])
    return forge.with_proxy(ScriptedNode(chain), SPLITTER, COIN)
