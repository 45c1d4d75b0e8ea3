"""Requests to OpenSearch. Elasticsearch documents each of them too."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
import urllib3
from django.conf import settings

from indexer.search.documents import KINDS, LAYOUT, Document
from xchain.core import retry
from xchain.core.errors import XchainError
from xchain.core.http import basic_auth, pool
from xchain.core.redaction import redact, scrub

_BULK_BYTES = 2 * 2**20
_BUSY_TRIES = 4
_DELETED_AT_ONCE = 20_000
_WRITING = urllib3.Timeout(connect=5, read=60)
_SEARCHING = urllib3.Timeout(total=2)  # someone is waiting, and SQL can answer instead


class Unavailable(XchainError):
    """The engine is down, or refused."""


class IndexGone(Unavailable):
    """It answers, but lacks the index."""


class _Busy(Unavailable):
    """Its queue or its memory is full just now."""


class Hit(NamedTuple):
    key: int
    block_hash: bytes


def create(index: str) -> None:
    _request("PUT", f"/{index}", _lines([LAYOUT | {"aliases": {_alias(index): {}}}]))


def check(index: str) -> None:
    _request("GET", f"/{index}/_alias/{_alias(index)}")


def drop(index: str) -> None:
    _request("DELETE", f"/{index}?ignore_unavailable=true")


def send(index: str, documents: Iterable[tuple[str, Document | None]]) -> None:
    """Each comes with its id. None deletes it."""
    for body in _bulks(documents):
        for failures in range(1, _BUSY_TRIES + 1):
            try:
                _send_bulk(index, body)
                break
            except _Busy:
                if failures == _BUSY_TRIES:
                    raise
                time.sleep(retry.delay(failures))


def _send_bulk(index: str, body: bytes) -> None:
    # Through an alias, or a write to a lost index would make a new one that passes for whole.
    path = f"/{_alias(index)}/_bulk?require_alias=true&filter_path=errors,items.*.error"
    match _request("POST", path, body, "application/x-ndjson"):
        case {"errors": False}:
            pass
        case {"items": [{"index": answer} | {"delete": answer}, *_]} | answer:
            raise _refusal(answer)


def delete_orphans(index: str, first: int, generation: int) -> bool:
    """Some documents from block `first` on that were read before this generation. Returns whether that was all."""
    stale = [{"range": {"block_number": {"gte": first}}}, {"range": {"generation": {"lt": generation}}}]
    _request("POST", f"/{index}/_refresh")  # it deletes only what a search would find
    path = f"/{index}/_delete_by_query?conflicts=proceed&refresh=true&max_docs={_DELETED_AT_ONCE}"
    match _request("POST", path, _lines([{"query": {"bool": {"filter": stale}}}])):
        case {"deleted": int(deleted), "version_conflicts": conflicts, "timed_out": False, "failures": []}:
            return deleted < _DELETED_AT_ONCE and not conflicts
        case answer:
            raise _refusal(answer)


def find(index: str, words: Sequence[str], limit: int, below: int | None) -> dict[str, list[Hit]]:
    """For each kind, the newest documents that have all the words, in blocks `below` that one."""
    wanted: list[Any] = [{"match": {"text": {"query": " ".join(words), "operator": "and"}}}]
    wanted += [] if below is None else [{"range": {"block_number": {"lt": below}}}]
    page = {"size": limit, "sort": [{"key": "desc"}], "_source": ["key", "block_hash"], "track_total_hits": False}
    searches = [page | {"query": {"bool": {"filter": [{"term": {"kind": kind}}, *wanted]}}} for kind in KINDS]
    body = _lines(line for search in searches for line in ({}, search))
    match _request("POST", f"/{index}/_msearch", body, "application/x-ndjson", _SEARCHING):
        case {"responses": list(answers)} if len(answers) == len(KINDS):
            return dict(zip(KINDS, map(_hits, answers), strict=True))
        case answer:
            raise _refusal(answer)


def _hits(answer: Any) -> list[Hit]:
    match answer:
        case {"timed_out": False, "_shards": {"failed": 0}, "hits": {"hits": hits}}:
            return [Hit(hit["_source"]["key"], bytes.fromhex(hit["_source"]["block_hash"][2:])) for hit in hits]
    raise _refusal(answer)


def _alias(index: str) -> str:
    return f"write-{index}"


def _lines(values: Iterable[Any]) -> bytes:
    return msgspec.json.Encoder().encode_lines(list(values))


def _bulks(documents: Iterable[tuple[str, Document | None]]) -> Iterator[bytes]:
    body = bytearray()
    for id, document in documents:
        body += _lines([{"index": {"_id": id}}, document] if document else [{"delete": {"_id": id}}])
        if len(body) > _BULK_BYTES:
            yield bytes(body)
            body.clear()
    if body:
        yield bytes(body)


@cache
def _pool() -> urllib3.PoolManager:
    return pool(maxsize=8)


def _request(
    method: str, path: str, body: bytes | None = None, kind: str = "application/json", timeout: Any = _WRITING
) -> Any:
    if not settings.SEARCH_URL:
        raise Unavailable("a worker was given a job of the search stage, but has no SEARCH_URL")
    parts, headers = urlsplit(settings.SEARCH_URL), {"content-type": kind}
    headers |= urllib3.make_headers(basic_auth=basic_auth(settings.SEARCH_URL), basic_auth_encoding="utf-8")
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() + path
    try:
        reply = _pool().request(method, url, body, headers=headers, timeout=timeout, retries=False, redirect=False)
    except urllib3.exceptions.HTTPError as error:
        raise Unavailable(_about("does not answer", error)) from None
    try:
        answer = msgspec.json.decode(reply.data)
    except msgspec.DecodeError:
        raise Unavailable(_about("answered with no JSON", f"HTTP {reply.status}")) from None
    if reply.status != 200:
        raise _refusal(answer)
    return answer


def _refusal(answer: Any) -> Unavailable:
    match answer:
        case {"error": {"type": "index_not_found_exception"}}:
            return IndexGone(_about("has lost the index", answer["error"].get("reason")))
        case {"error": {"type": str(kind)}} if kind.endswith(("rejected_execution_exception", "breaking_exception")):
            return _Busy(_about("is overloaded", answer["error"].get("reason")))
        case {"error": {"reason": cause}} | cause:
            return Unavailable(_about("refused", cause))


def _about(what: str, cause: object) -> str:
    return f"the search engine at {redact(settings.SEARCH_URL)} {what}: {scrub(cause, settings.SEARCH_URL)}"
