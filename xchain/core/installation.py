"""What tells this installation from others on the same Redis or broker, and this process from the others."""

import hashlib
import os
import secrets
import socket
from pathlib import Path

from django.db import connection

from xchain.core import database

_names: dict[str, str] = {}
_TOKEN = secrets.token_hex(4)


def name() -> str:
    """The same on every machine, however it spells the database's address. A restored copy gets another."""
    if (own := database.name()) not in _names:
        if database.is_sqlite():
            identity: object = socket.gethostname(), Path(own).resolve(), Path(own).stat().st_ino
        else:
            with connection.cursor() as cursor:
                cursor.execute(
                    "SELECT system_identifier, d.oid FROM pg_control_system(), pg_database d "
                    "WHERE datname = current_database()"
                )
                identity = cursor.fetchone()
        _names[own] = "xchain-" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    return _names[own]


def cache_key(key: str, prefix: str, version: int) -> str:
    return f"{name()}:{version}:{key}"


def process() -> str:
    """On PostgreSQL it is the name of this process's sessions, which its pool of workers shares."""
    return str(connection.settings_dict["OPTIONS"].get("application_name") or f"xchain-{_TOKEN}-{os.getpid()}")
