"""Real databases, one for each test."""

import os
import shutil
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import psycopg
import pytest
from django.contrib.contenttypes.models import ContentType
from django.db import connection, connections

from indexer import stages
from indexer.models import CORE_TABLES, Chain, Token
from settings import environment
from xchain.core import schema

POSTGRES = os.environ.get("TEST_POSTGRES_URL", "postgresql://localhost/postgres")


@dataclass
class Database:
    url: str
    home: Path

    @property
    def env(self):
        return {"DATABASE_URL": self.url, "XCHAIN_HOME": str(self.home)}

    def use(self):
        disconnect()
        with mock.patch.dict(os.environ, self.env):
            connections.settings["default"] = connections.configure_settings(
                {"default": environment.database(self.home)}
            )["default"]
        del connections["default"]
        ContentType.objects.clear_cache()


def disconnect():
    connection.close()
    if hasattr(connection, "close_pool"):
        connection.close_pool()


def contents():
    """Every row that follows from the blocks alone, and the ranges."""
    tables = (*CORE_TABLES, *stages.TABLES)
    rows = {model.__name__: list(model.objects.order_by("pk").values_list()) for model in tables}
    rows["Token"] = list(Token.objects.order_by("pk").values_list("pk", "first_block", "standard", "name", "decimals"))
    return rows | {"ranges": [chain.indexed() for chain in Chain.objects.order_by("pk")]}


def _administer(statement):
    with psycopg.connect(POSTGRES, autocommit=True, connect_timeout=5) as session:
        session.execute(statement)


@cache
def _postgres_problem():
    try:
        with _postgres():
            return None
    except psycopg.Error as error:
        return " ".join(str(error).split())


@contextmanager
def _postgres(template="template0"):
    name = f"xchain_test_{uuid.uuid4().hex[:12]}"
    _administer(f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield urlsplit(POSTGRES)._replace(path=f"/{name}").geturl()
    finally:
        _administer(f"DROP DATABASE {name} WITH (FORCE)")


class Factory(ExitStack):
    """Copies databases from templates, which is quicker than migrating each."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._templates = folder, {}

    @contextmanager
    def database(self, kind, parent, *, migrated=True):
        if kind == "postgresql" and (problem := _postgres_problem()):
            pytest.skip(f"needs PostgreSQL (TEST_POSTGRES_URL): {problem}")
        home = parent / uuid.uuid4().hex[:8]
        home.mkdir()
        with ExitStack() as stack:
            if kind == "sqlite":
                url = ""
                if migrated:
                    shutil.copy(self._template(kind).home / "xchain.sqlite3", home)
            else:
                template = self._template(kind).url.rpartition("/")[2] if migrated else "template0"
                url = stack.enter_context(_postgres(template))
            stack.callback(disconnect)
            database = Database(url, home)
            database.use()
            yield database

    def _template(self, kind):
        if kind not in self._templates:
            self._templates[kind] = Database("" if kind == "sqlite" else self.enter_context(_postgres()), self._folder)
            self._templates[kind].use()
            schema.prepare(logins=True)
            disconnect()
        return self._templates[kind]
