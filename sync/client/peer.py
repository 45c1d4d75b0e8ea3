"""HTTP to one source, for one stream."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import urllib3
from django.conf import settings

from sync import documents
from sync.errors import Divergence, Refused, Unreachable
from sync.records import Document, Json, Part, Stream
from xchain.core import http
from xchain.core.errors import one_line
from xchain.core.redaction import redact, scrub

_JSON_BYTES = 64 * 2**20
_FREE_ROWS, _ROWS_PER_BYTE = 100_000, 1  # real rows take ten compressed bytes or more


class Peer:
    def __init__(self, url: str, stream: Stream) -> None:
        parts = urlsplit(url.rstrip("/"))
        self.stream, self.label, self._given = stream, redact(url), url
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.extended = False  # it has xchain's extension
        self.headers = {"user-agent": "xchain"}
        if key := settings.SYNC.upstream_key:
            self.headers["authorization"] = f"Bearer {key}"
        elif login := http.basic_auth(url):
            self.headers |= urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
        self._http = http.pool(retries=False, maxsize=2)

    def __str__(self) -> str:
        return self.label

    def scrub(self, text: object) -> str:
        return scrub(text, self._given, settings.SYNC.upstream_key)

    def path(self, route: str, rest: str = "") -> str:
        return f"/{route}/{self.stream}{rest}"

    def get_bytes(self, path: str, most: int, seconds: float) -> bytes | None:
        """None for a 404."""
        with self._open(path, seconds) as body:
            if body is None:
                return None
            data = bytearray()
            while len(data) <= most and (piece := body.fetch(documents.PIECE_BYTES)):
                data += piece
        if len(data) > most:
            raise Refused(f"its reply to {one_line(path, 100)} is larger than {most >> 20} MiB")
        return bytes(data)

    def get(self, path: str, seconds: float = 10) -> Json | None:
        if (data := self.get_bytes(path, _JSON_BYTES, seconds)) is None:
            return None
        if not isinstance(reply := documents.decode(data, f"its reply to {path}"), dict):
            raise Refused(f"its reply to {path} is not a JSON object")
        return reply

    def post(self, path: str, body: Json) -> None:
        """For reports, whose loss does no harm."""
        with suppress(urllib3.exceptions.HTTPError, OSError):
            self._http.request(
                "POST", self.url + path, json=body, headers=self.headers, timeout=5, preload_content=False
            ).close()

    @contextmanager
    def document(self, path: str) -> Iterator[Document | None]:
        with self._open(path, 600) as body:
            if body is None:
                yield None
                return
            document = documents.read(body.fetch)
            document.parts = body.bounded(document.parts)
            yield document

    @contextmanager
    def _open(self, path: str, seconds: float) -> Iterator["_Body | None"]:
        try:
            reply = self._http.request(
                "GET",
                self.url + path,
                headers=self.headers | {"accept-encoding": "gzip"},
                timeout=urllib3.Timeout(connect=5, read=seconds),
                preload_content=False,
                decode_content=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(f"it does not answer: {self.scrub(error)}") from None
        with reply:
            if reply.status == 200:
                yield _Body(reply, self.scrub)
            elif reply.status == 404:
                yield None
            else:
                raise _failure(reply, path.partition("?")[0])


def _failure(reply: urllib3.BaseHTTPResponse, path: str) -> Refused | Unreachable:
    said = f"it answered HTTP {reply.status} to {path}"
    if reply.status == 401:
        return Refused(f"{said}; set SYNC_UPSTREAM_KEY to that source's key")
    if reply.status == 403:
        return Refused(f"{said}; a source must run with SYNC_MODE=server")
    if reply.status != 429 and reply.status < 500:
        return Refused(said)
    pause = reply.headers.get("retry-after", "")
    return Unreachable(said, min(int(pause), 3600) if pause.isdecimal() and len(pause) < 10 else 0)


class _Body:
    def __init__(self, reply: urllib3.BaseHTTPResponse, scrubbed: Callable[[object], str]) -> None:
        self._reply, self._scrubbed, self._received, self._expanded = reply, scrubbed, 0, 0
        zipped = reply.headers.get("content-encoding", "").lower() == "gzip"
        self._file: Any = gzip.GzipFile(fileobj=self, mode="rb") if zipped else self  # type: ignore[call-overload]

    def read(self, size: int) -> bytes:
        data = self._reply.read(size, decode_content=False)
        self._received += len(data)
        return data

    def fetch(self, size: int) -> bytes:
        http.renew(self._reply)
        try:
            data: bytes = self._file.read(size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise Refused(f"its reply is cut short or is not gzip: {one_line(error)}") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(f"its reply was cut short: {self._scrubbed(error)}") from None
        self._expanded += len(data)
        return data

    def bounded(self, parts: Iterable[Part]) -> Iterator[Part]:
        rows, limit = 0, settings.SYNC.snapshot_bytes
        for part in parts:
            rows += len(part.rows)
            if self._expanded > limit:
                raise Divergence("snapshot-too-large", -1, f"its snapshot is over SNAPSHOT_MAX_CONTENT ({limit} bytes)")
            if rows > _FREE_ROWS + _ROWS_PER_BYTE * self._received:
                raise Refused(f"its reply expands too far: {rows} rows from {self._received} bytes")
            yield part
