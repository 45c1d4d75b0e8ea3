"""One URL of a node: a kept-alive connection, and single exchanges of JSON-RPC over it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import urllib3
from django.conf import settings
from urllib3.exceptions import HTTPError, NewConnectionError, ReadTimeoutError, SSLError

from indexer.node.errors import Forbidden, NodeError, RpcError, Throttled, TooMuch, Unusable
from xchain.core import http, shapes
from xchain.core.redaction import redact, scrub

Call = tuple[str, Sequence[Any]]
Answer = msgspec.Raw | NodeError | None  # None is JSON's null

_NULL = msgspec.Raw(b"null")
_CONNECT_SECONDS = 5
_BATCH_REPLY_BYTES = 32 * 2**20  # a larger batch is split, which bounds a worker's memory
_VALUES = 2**23


class _Reply(msgspec.Struct, gc=False):
    id: int | str | None = None
    result: msgspec.Raw = msgspec.Raw()
    error: Any = None


_REPLIES: msgspec.json.Decoder[list[_Reply] | _Reply] = msgspec.json.Decoder(list[_Reply] | _Reply)


class Endpoint:
    def __init__(self, url: str) -> None:
        self.url, self.label = url, redact(url)
        self.identified = False  # seen to serve the right chain since the connection last failed
        self.lacks: set[str] = set()  # methods
        self._offers: set[str] = set()
        self._headers = {"content-type": "application/json", "user-agent": "xchain"} | urllib3.make_headers(
            accept_encoding="gzip", basic_auth=http.basic_auth(url), basic_auth_encoding="utf-8"
        )
        self._scrub_usual = lru_cache(64)(self._scrub)
        self._target = urllib3.util.parse_url(url).request_uri
        self._pool = http.pool().connection_from_url(url)

    def close(self) -> None:
        self._pool.close()

    def exchange(self, calls: Mapping[int, Call]) -> dict[int, Answer]:
        """One request. Answers are matched by id, and some may be missing."""
        request = [{"jsonrpc": "2.0", "id": id, "method": call[0], "params": call[1]} for id, call in calls.items()]
        alone = len(calls) == 1
        limit = settings.MAX_REPLY_BYTES if alone else min(settings.MAX_REPLY_BYTES, _BATCH_REPLY_BYTES)
        status, body = self._post(msgspec.json.encode(request[0] if alone else request), limit)
        replies = self._parse(status, body)
        if len(replies) == 1 and replies[0].error is not None:
            error = self._error(replies[0].error)
            if alone or error.asks_to_slow_down or error.code in (-32601, -32604):
                return dict.fromkeys(calls, error)
            raise TooMuch(str(error))  # one error for a whole batch, whatever its wording
        answers = {
            reply.id: self._answer(reply)
            for reply in replies
            if isinstance(reply.id, int) and reply.id in calls and (reply.error is not None or len(reply.result))
        }
        self._offers.update(calls[id][0] for id, answer in answers.items() if isinstance(answer, msgspec.Raw))
        return answers

    def shows_lack_of(self, method: str, answer: Answer) -> bool:
        """Remembered in `lacks`. Several of the codes have other meanings too, so a method that has worked stays."""
        if isinstance(answer, RpcError):
            vague = answer.code not in (-32601, -32604)
            refused = answer.lacks_method and not (vague and (answer.lacks_history or method in self._offers))
        else:
            refused = isinstance(answer, Forbidden) and method not in self._offers
        if refused:
            self.lacks.add(method)
        return refused

    def too_many_values(self, reply: bytes | bytearray) -> TooMuch | None:
        if shapes.has_more_values(reply, most := max(_VALUES, settings.MAX_REPLY_BYTES // 16)):
            return TooMuch(f"{self.label} sent a reply of more than {most} values (XCHAIN_MAX_REPLY_MB)")
        return None

    def _post(self, request: bytes, limit: int) -> tuple[int, bytearray]:
        seconds, body = settings.RPC_TIMEOUT_SECONDS, bytearray()
        try:
            with self._pool.urlopen(
                "POST", self._target, request, self._headers, retries=False, redirect=False, preload_content=False,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds),
            ) as response:  # fmt: skip
                while chunk := response.read1(2**20):
                    body += chunk
                    if len(body) > limit:
                        raise TooMuch(f"{self.label} sent a reply past {limit / 2**20:g} MB (XCHAIN_MAX_REPLY_MB)")
                response.release_conn()
                return response.status, body
        except (ReadTimeoutError, TimeoutError):
            raise TooMuch(f"{self.label} did not answer within {seconds:g} s") from None
        except (NewConnectionError, SSLError) as error:
            self.identified = False
            raise Unusable(f"cannot reach {self.label}: {self._scrub(error.__cause__ or error)}") from None
        except (HTTPError, OSError) as error:
            self.identified = False
            raise NodeError(f"the connection to {self.label} failed: {self._scrub(error.args[-1])}") from None

    def _parse(self, status: int, body: bytearray) -> list[_Reply]:
        if status in (402, 429):
            raise Throttled(f"{self.label} answered HTTP {status}; set --rate-limit if it goes on")
        if status in (408, 413, 504):
            raise TooMuch(f"{self.label} answered HTTP {status}")
        if crowded := self.too_many_values(body):
            raise crowded
        with suppress(ValueError, RecursionError):
            parsed = _REPLIES.decode(body)
            replies = parsed if isinstance(parsed, list) else [parsed]
            if any(len(reply.result) or isinstance(reply.error, dict) for reply in replies) and status not in (
                401,
                503,
            ):
                return replies
        said = self._scrub(body[:2000].decode(errors="replace"))[:120] or "an empty body"
        kind = NodeError if status >= 500 else Forbidden if status in (403, 405) else Unusable
        raise kind(f"{self.label} sent a reply that is not JSON-RPC (HTTP {status}): {said}")

    def _answer(self, reply: _Reply) -> Answer:
        if reply.error is not None:
            return self._error(reply.error)
        return None if reply.result == _NULL else reply.result

    def _error(self, error: Any) -> RpcError:
        fields = error if isinstance(error, dict) else {"message": error}
        code = code if isinstance(code := fields.get("code"), int) else 0
        message = fields.get("message")
        usual = isinstance(message, str) and len(message) < 200  # thousands of calls revert with the same words
        return RpcError(code, (self._scrub_usual if usual else self._scrub)(message), self.label)

    def _scrub(self, text: object) -> str:
        return scrub(text, self.url, self._headers.get("authorization", "").removeprefix("Basic "))
