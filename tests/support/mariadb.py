"""MariaDB databases for tests, read and written without the product's code."""

import base64
import json
import os
import re
import subprocess
import uuid
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.support import shared

MySQLdb = pytest.importorskip("MySQLdb", reason="needs the extra: scripts/install mariadb")

_URL = urlsplit(os.environ.get("TEST_MARIADB_URL", "mysql://root@127.0.0.1"))
LOGIN = {
    "host": _URL.hostname,
    "port": _URL.port or 3306,
    "user": _URL.username,
    "password": unquote(_URL.password or ""),
}
OWN = {
    "balances": ["id"],
    "blocks": ["id"],
    "contract_emissions": ["id"],
    "validator_rewards": ["id"],
    "sync_meta": ["id", "logged_at"],
}
NOT_REPLICATED = {"sync_halt", "sync_state", "merkle_reorgs", "state_tree_roots", "mempool_transactions"}
LOG = {"sync_meta", "merkle_epochs", "merkle_reorgs"}


def recorded(kind, name):
    return shared.read(f"xchain/captures/{kind}/{name}.json")


def bag(rows, omit=()):
    return Counter(json.dumps({k: v for k, v in row.items() if k not in omit}, sort_keys=True) for row in rows)


def content(tables, without=()):
    """As a replica must have it."""
    skipped = {*NOT_REPLICATED, *without}
    return {name: bag(rows, OWN.get(name, ())) for name, rows in tables.items() if rows and name not in skipped}


def differences(a, b):
    found = {name: (a.get(name, Counter()), b.get(name, Counter())) for name in {*a, *b}}
    return {name: (list(x - y)[:3], list(y - x)[:3]) for name, (x, y) in found.items() if x != y}


def _to_wire(value):
    if isinstance(value, bytes):
        return {"__xbin__": base64.b64encode(value).decode()}
    return value if value is None or isinstance(value, int | float | str) else str(value)


class Database:
    def __init__(self, name):
        self.name, self._held = name, {}
        self._link = MySQLdb.connect(**LOGIN, charset="utf8mb4", autocommit=True)
        self._link.query("SET foreign_key_checks=0")

    def exists(self):
        return bool(self._run("SHOW DATABASES LIKE %s", [self.name]))

    def create(self, definitions=()):
        self._run(f"CREATE DATABASE IF NOT EXISTS {self.name}")
        for definition in definitions:
            self.sql(definition)
        return self

    def _run(self, statement, values=None):
        with self._link.cursor() as cursor:
            cursor.execute(statement, values)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, map(_to_wire, row), strict=True)) for row in cursor.fetchall()]

    def sql(self, statement, *values):
        self._link.select_db(self.name)
        return self._run(statement, values or None)

    def value(self, statement, *values):
        return next((next(iter(row.values())) for row in self.sql(statement, *values)), None)

    def names(self):
        return [next(iter(row.values())) for row in self.sql("SHOW TABLES")] if self.exists() else []

    def height(self):
        return self.value("SELECT MAX(block_index) FROM blocks") if "blocks" in self.names() else None

    def halt(self):
        return (
            self.value("SELECT reason FROM sync_halt WHERE cleared_at IS NULL") if "sync_halt" in self.names() else None
        )

    def tables(self):
        """One consistent state."""
        while "blocks" in self.names():
            try:
                self.sql("BEGIN")
                self.sql("SELECT * FROM blocks LIMIT 1")  # holds off a bootstrap's swap
                return {name: self.sql(f"SELECT * FROM `{name}`") for name in self.names()}
            except MySQLdb.OperationalError as error:
                if error.args[0] not in (1213, 1412):  # the swap came first
                    raise
            finally:
                self.sql("ROLLBACK")
        return {}

    def content(self, without=()):
        return content(self.tables(), without)

    def hold(self, tables, without=()):
        """Changes the rows from those last given to these, in one transaction."""
        wanted = {name: bag(rows, ["state_key_bin"]) for name, rows in tables.items() if name not in without}
        self.sql("BEGIN")
        for name in {*wanted, *self._held}:
            old, new = self._held.get(name, Counter()), wanted.get(name, Counter())
            for row in map(json.loads, (old - new).elements()):
                self._run(
                    f"DELETE FROM `{name}` WHERE {' AND '.join(f'`{c}` <=> %s' for c in row)} LIMIT 1", _values(row)
                )
            for row in map(json.loads, (new - old).elements()):
                self._run(f"INSERT INTO `{name}` SET {', '.join(f'`{c}` = %s' for c in row)}", _values(row))
        self.sql("COMMIT")
        self._held = wanted
        return self

    def stage(self, kind, stage, without=LOG):
        """The recorded source's rows. By default the log is left to the server."""
        if not self.exists():
            definitions = recorded(kind, "1-height-12/schema")["tables"].values()
            self.create(re.sub(r"AUTO_INCREMENT=\d+", "", text) for text in definitions)
        return self.hold({} if stage == "0-empty" else recorded(kind, f"{stage}/source-rows"), without)

    def restore(self, dump):
        self.create()
        options = [f"--{name}={value}" for name, value in LOGIN.items()]
        subprocess.run(["mariadb", *options, self.name], input=dump, check=True)
        return self


def _values(row):
    return [base64.b64decode(value["__xbin__"]) if isinstance(value, dict) else value for value in row.values()]


class Maker:
    def __init__(self):
        self._prefix, self._made = f"xchain_test_{uuid.uuid4().hex[:10]}", []
        try:
            self._admin = Database(self._prefix)
        except MySQLdb.OperationalError as error:
            pytest.skip(f"needs MariaDB at TEST_MARIADB_URL: {error}")

    def __call__(self, name=None):
        """A handle. The database is not created yet."""
        self._made.append(Database(name or f"{self._prefix}_{len(self._made)}"))
        return self._made[-1]

    def existing(self):
        return [next(iter(row.values())) for row in self._admin._run("SHOW DATABASES LIKE %s", [f"{self._prefix}%"])]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for database in self._made:
            database._link.close()
        for name in self.existing():
            self._admin._run(f"DROP DATABASE IF EXISTS {name}")
        self._admin._link.close()
