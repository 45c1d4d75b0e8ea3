"""Asks XChain's hub which databases there are."""

import logging
import re
import threading
import time
from dataclasses import dataclass
from typing import Any

import msgspec
import urllib3
from django.conf import settings

from settings.sync import Login
from sync.errors import Unreachable
from sync.records import DB_TYPES, Stream
from xchain.core import http
from xchain.core.errors import XchainError, one_line
from xchain.core.redaction import redact, scrub

log = logging.getLogger(__name__)

_REPLY_BYTES = 16 * 2**20
_RETRY_SECONDS = 3


@dataclass(frozen=True)
class Entry:
    stream: Stream
    name: str
    login: Login


class Hub:
    def __init__(self) -> None:
        self._urls = list(settings.SYNC.hubs)
        self._http = http.pool(retries=False)
        self.fetched_at: float | None = None

    def wait(self, stop: threading.Event) -> list[Entry]:
        """The first answer, for which a hub that is starting too has MAX_HUB_WAIT_MS."""
        deadline = time.monotonic() + settings.SYNC.hub_wait_seconds
        while True:
            try:
                self._call({"method": "ping"}, 5)
                return self.entries()
            except Unreachable as error:
                if (left := deadline - time.monotonic()) <= 0:
                    raise
                log.warning("%s; trying again", error)
                if stop.wait(min(_RETRY_SECONDS, left)):
                    return []

    def entries(self) -> list[Entry]:
        secrets = settings.SYNC.hub_secrets_key
        params = {"since_updated_at": 0} | ({"include_secrets": True} if secrets else {})
        tree = self._call({"method": "getallconfigs", "params": params}, 10, secrets)
        if isinstance(tree, dict) and {"configs", "seq"} <= tree.keys():
            tree = tree["configs"]
        self.fetched_at = time.monotonic()
        found = []
        for chain, networks in _objects(tree):
            for network, modules in _objects(networks):
                for module, config in _objects(modules):
                    db_type = module.removeprefix("xchain-")
                    wanted = f"{chain}:{network}:{db_type}" not in settings.SYNC.excluded
                    if chain and db_type != module and db_type in DB_TYPES and wanted:
                        try:
                            found.append(_entry(f"{db_type}/{chain}/{network}", config))
                        except XchainError as error:
                            log.warning("skipping an entry of the hub: %s", one_line(error))
        return found

    def _call(self, request: dict[str, Any], seconds: float, key: str = "") -> Any:
        key = key or settings.SYNC.hub_key
        headers = {"content-type": "application/json"} | ({"x-api-key": key} if key else {})
        body = msgspec.json.encode({"jsonrpc": "2.0", **request, "id": 1})
        for url in list(self._urls):
            try:
                with self._http.request(
                    "POST", url, body=body, headers=headers, timeout=seconds, preload_content=False
                ) as reply:
                    cause = f"HTTP {reply.status} without a result"  # a body may hold passwords, so it is never quoted
                    return msgspec.json.decode(reply.read(_REPLY_BYTES))["result"]
            except (urllib3.exceptions.HTTPError, OSError) as error:
                cause = scrub(error, url, key)
            except (ValueError, KeyError, TypeError, RecursionError):
                pass
            self._urls.append(self._urls.pop(0))
        raise Unreachable(f"the hub at {redact(url)} did not answer {request['method']}: {cause}")


def _objects(tree: object) -> list[tuple[str, dict[str, Any]]]:
    return [item for item in tree.items() if isinstance(item[1], dict)] if isinstance(tree, dict) else []


def _entry(path: str, config: dict[str, Any]) -> Entry:
    stream, name = Stream.parse(path), config.get("name")
    port = str(config.get("db_port") or config.get("port") or 3306)
    if not (isinstance(name, str) and re.fullmatch(r"\w{1,64}", name, re.ASCII)):
        raise XchainError(f"{stream} needs a database name of 1 to 64 letters, digits and underscores")
    if not re.fullmatch("[0-9]{1,5}", port):
        raise XchainError(f"{stream} has a port that is not a number")
    host = str(config.get("db_host") or config.get("host") or "127.0.0.1")
    return Entry(stream, name, Login(host, int(port), str(config.get("user") or ""), str(config.get("pass") or "")))
