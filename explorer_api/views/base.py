"""Declares routes. Every module in this package is loaded, and its routes are served and put in the schema.

    @route("blocks/<block>", shapes.BLOCK)
    def block(chain: Chain, block: int | bytes) -> Json:
        '''One block. This line is the route's summary, and the rest its description.'''

The function stays a plain one, so pages and commands call it too: inside `limits.reading`, with a chain from
`find_chain`. It raises DRF's NotFound and ValidationError.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import IO, Any, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db.models import Subquery
from django.http import HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.utils.cache import get_conditional_response
from rest_framework.exceptions import NotFound
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from explorer_api import cache, coverage, exports, limits
from explorer_api.parameters import Page, Parameters, Path
from explorer_api.presenters import Json, encode
from indexer.models import Chain, Signature
from xchain.core.database import release

Answer = TypeVar("Answer", bound=Callable[..., Any])

_LARGEST_CACHED = 2**18  # bytes


@dataclass
class Route:
    path: str  # below /api/v1/chains/{chain id}/, or from the root if it starts with a slash
    answer: Callable[..., Any]
    returns: Json
    takes: type[Parameters] = Parameters
    block_of: Callable[[Json], int | None] | None = None
    post: "Route | None" = None
    body: Json | None = None  # of a POST

    @property
    def is_list(self) -> bool:
        return issubclass(self.takes, Page)


ROUTES: dict[str, Route] = {}


def route(
    path: str,
    returns: Json,
    takes: type[Parameters] = Parameters,
    *,
    block_of: Callable[[Json], int | None] | None = None,
) -> Callable[[Answer], Answer]:
    """Serves a function of the chain and the checked parameters by GET. All its reads see one state.

    Names in the path are those of `parameters.Path`. A `next` in the answer is a cursor, and becomes a URL. An answer
    is cached once the block that `block_of` finds in it is final.
    """

    def declare(answer: Answer) -> Answer:
        ROUTES[path] = Route(path, answer, returns, takes, block_of)
        return answer

    return declare


def writer(path: str, returns: Json, body: Json, takes: type[Parameters] = Parameters) -> Callable[[Answer], Answer]:
    """Serves a function of the request, the chain's id and the checked parameters by POST. It makes its own reply."""

    def declare(answer: Answer) -> Answer:
        post = Route(path, answer, returns, takes, body=body)
        ROUTES.setdefault(path, post).post = post
        return answer

    return declare


def find_chain(chain_id: int | str) -> Chain:
    signatures = Subquery(Signature.objects.order_by("-pk").values("pk")[:1])
    if not int(chain_id) >> 256 and (
        found := Chain.objects.annotate(signatures=signatures).filter(chain_id=chain_id)[:1]
    ):
        return found[0]
    raise NotFound(f"Chain {chain_id} is not indexed here.")


def tagged(request: Request, content: bytes, generation: int = 0) -> HttpResponseBase:
    """JSON with an ETag. A client must ask before it uses a stored copy, so it never uses an orphan."""
    etag = f'"{generation}-{blake2b(content, digest_size=12).hexdigest()}"'
    reply = HttpResponse(content, "application/json", headers={"ETag": etag, "Cache-Control": "private, no-cache"})
    return get_conditional_response(request, etag, response=reply) or reply


class _AlwaysJson(BaseContentNegotiation):
    """Whatever a client says that it sends or accepts."""

    def select_parser(self, request: Request, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


class BaseView(APIView):
    throttle_classes = [limits.ClientThrottle]
    content_negotiation_class = _AlwaysJson
    metadata_class = None


class _Unparsed(BaseParser):
    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> dict[str, IO[Any]]:
        return {"body": stream}


def body_of(request: Request, most: int) -> bytes:
    body = cast(dict[str, IO[bytes]], request.data).get("body")
    return body.read(most) if body else b""


class RouteView(BaseView):
    route: Route
    parser_classes = [_Unparsed]

    def get(self, request: Request, chain_id: str | None = None, **path: str) -> HttpResponseBase:
        route = self.route
        arguments = (Path.read(path) if path else {}) | route.takes.read(request.query_params)
        if (kind := arguments.pop("format", "json")) != "json" and chain_id:
            most = arguments["limit"] if "limit" in request.query_params else None
            return _streamed(request, route, chain_id, exports.Pager(route.answer, route.takes, arguments, most), kind)
        with limits.reading():
            if chain_id is None:
                return tagged(request, _encoded(request, route.answer(**arguments)))
            chain = find_chain(chain_id)
            # What a reply decodes follows the ABIs and the signatures.
            key = route.block_of and cache.key(
                chain, route.path, arguments, chain.abi_revision, vars(chain)["signatures"]
            )
            if key and (content := cache.get(key)):
                return tagged(request, content, chain.generation)
            body = route.answer(chain, **arguments)
        content = _encoded(request, body)
        number = route.block_of(body) if route.block_of else None
        if key and number is not None and cache.is_final(chain, number) and len(content) <= _LARGEST_CACHED:
            cache.put(key, content, cache.FINAL_SECONDS)
        return tagged(request, content, chain.generation)

    def post(self, request: Request, chain_id: str, **path: str) -> HttpResponseBase:
        assert self.route.post
        arguments = Path.read(path) | self.route.post.takes.read(request.query_params)
        return self.route.post.answer(request, chain_id, **arguments)  # type: ignore[no-any-return]


def _streamed(request: Request, route: Route, chain_id: str, pager: exports.Pager, kind: str) -> HttpResponseBase:
    """No connection or state is held between pages, however slow the reader. A failure breaks off the reply."""
    names = list(exports.columns(route.returns))

    def page(*, first: bool) -> bytes:
        try:
            with limits.reading():
                rows = pager.read(find_chain(chain_id))
        finally:
            release()
        return exports.text(kind, names, rows, first=first)

    async def pages(opening: bytes) -> AsyncIterator[bytes]:
        yield opening
        while not pager.done and request.method != "HEAD":
            await asyncio.sleep(await sync_to_async(limits.wait_for)(request))  # each page counts as a request
            yield await sync_to_async(page)(first=False)

    reply = StreamingHttpResponse(pages(page(first=True)), exports.CONTENT_TYPES[kind])
    reply["Content-Disposition"] = f'attachment; filename="{route.path.rpartition("/")[2].strip("<>")}.{kind}"'
    if pager.coverage:
        reply[coverage.HEADER] = coverage.header(pager.coverage)
    return reply


def _encoded(request: Request, body: Json) -> bytes:
    if body.get("next") is not None:
        body["next"] = replace_query_param(request.build_absolute_uri(), "cursor", body["next"])
    return encode(body)
