"""What all outgoing connections share."""

import io
import math
import time
from contextlib import suppress
from functools import cache
from http.client import HTTPResponse
from typing import Any
from urllib.parse import unquote, urlsplit

import certifi
import urllib3

from xchain.core.errors import XchainError


def check_url(url: str, *schemes: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and url.isprintable():
            urllib3.util.parse_url(url)
            return url
    starts = " or ".join(f"{scheme}://" for scheme in schemes)
    raise XchainError(f"expected a URL that starts with {starts}, with any symbols in its password percent-encoded")


def basic_auth(url: str) -> str | None:
    parts = urlsplit(url)
    return f"{unquote(parts.username or '')}:{unquote(parts.password or '')}" if "@" in parts.netloc else None


@cache
def tls_context() -> Any:
    """The system's authorities, which private networks add to, and certifi's, since some systems show Python none."""
    context = urllib3.util.create_urllib3_context()
    context.load_default_certs()
    context.load_verify_locations(certifi.where())
    return context


def pool(**options: Any) -> urllib3.PoolManager:
    """Its read timeout holds for a whole reply. That of urllib3 starts anew with every byte that drips in."""
    manager = urllib3.PoolManager(**options)
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
    return manager


def renew(reply: urllib3.BaseHTTPResponse) -> None:
    """Gives a long download its timeout again, for the next piece."""
    if isinstance(reply.connection, _Timed):
        reply.connection.reader.renew()


class _Reader(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase, seconds: float) -> None:
        self._raw, self._seconds = raw, seconds
        self.renew()

    def renew(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if time.monotonic() > self._deadline:
            raise TimeoutError("timed out")
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Timed:
    def response_class(self, sock: Any, *args: Any, **options: Any) -> HTTPResponse:
        response = HTTPResponse(sock, *args, **options)
        self.reader = _Reader(response.fp.detach(), sock.gettimeout() or math.inf)
        response.fp = io.BufferedReader(self.reader)
        return response


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = type("HTTPConnection", (_Timed, urllib3.HTTPConnectionPool.ConnectionCls), {})


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = type("HTTPSConnection", (_Timed, urllib3.HTTPSConnectionPool.ConnectionCls), {})

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, ssl_context=tls_context(), **options)
