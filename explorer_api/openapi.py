"""The OpenAPI schema, which follows from the declared routes, and a page to browse it that needs no internet."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from django.http.response import HttpResponseBase
from django.urls import re_path
from drf_spectacular.drainage import get_override
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema, extend_schema_view
from drf_spectacular.views import SpectacularSwaggerView
from rest_framework.request import Request

from explorer_api import shapes
from explorer_api.parameters import Parameters, Path
from explorer_api.presenters import Json, encode
from explorer_api.views.base import BaseView, Route, RouteView, tagged

_ERRORS = {
    400: "A bad parameter, which the text names (`invalid`), or a query that would take too long (`too_costly`).",
    401: "The server needs a key or a login.",
    403: "The login lacks a permission.",
    404: "That is not in the index.",
    429: "Too many requests. Retry-After gives the seconds to wait.",
}
_ARGUMENTS = "Also takes up to 8 of `arg.NAME=VALUE`, which filter by decoded arguments."


class _KeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class, name = "xchain.core.access.KeyAuthentication", "key"

    def get_security_definition(self, auto_schema: Any) -> Json:
        return {"type": "http", "scheme": "bearer", "description": "SYNC_API_KEY, where the server has one."}

    def get_security_requirement(self, auto_schema: Any) -> Any:
        return [{}, {self.name: []}]


def view_of(route: Route) -> Callable[..., HttpResponseBase]:
    reads = route.post is not route
    methods = ["get", "head"] * reads + ["post"] * bool(route.post)
    view: Any = type(route.answer.__name__, (RouteView,), {"route": route, "http_method_names": methods})
    described = {"get": _operation(route)} if reads else {}
    return extend_schema_view(**described, **({"post": _operation(route.post)} if route.post else {}))(view).as_view()  # type: ignore[no-any-return]


def _operation(route: Route) -> Any:
    summary, _, description = (inspect.getdoc(route.answer) or "").partition("\n\n")
    fields = Path().fields
    in_path = [
        OpenApiParameter(
            name, get_override(fields[name], "field"), "path", description=str(fields[name].help_text or "")
        )
        for name in re.findall("<([a-z_]+)>", route.path)
    ]
    if not route.path.startswith("/"):
        in_path.insert(0, OpenApiParameter("chain_id", {"type": "integer", "minimum": 0}, "path"))
    responses: dict[Any, Any] = {
        status: OpenApiResponse(route.returns, summary) for status in ((200, 201) if route.body else (200,))
    }
    if route.is_list:
        responses |= {(200, kind): OpenApiResponse(shapes.TEXT, summary) for kind in ("text/csv", "application/jsonl")}
    if not route.body:
        responses[304] = OpenApiResponse(description="Unchanged since the ETag given in If-None-Match.")
    return extend_schema(
        operation_id=route.answer.__name__,
        summary=summary,
        description=f"{description}\n\n{_ARGUMENTS if route.takes.takes_arguments else ''}".strip() or summary,
        tags=[route.answer.__module__.rpartition(".")[2]],
        parameters=in_path if route.takes is Parameters else [*in_path, route.takes],
        request=route.body and {"application/json": route.body},
        responses=responses | {status: OpenApiResponse(shapes.ERROR, text) for status, text in _ERRORS.items()},
    )


def only_declared(endpoints: list[Any]) -> list[Any]:
    return [(path.rstrip("/"), *rest) for path, *rest in endpoints if issubclass(rest[-1].cls, RouteView)]


def name_shapes(result: Json, **_: Any) -> Json:
    """Lists each shape that has a title once, and refers to it."""
    named = result["components"].setdefault("schemas", {})

    def lifted(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(lifted, node)) if isinstance(node, list) else node
        node = {key: lifted(value) for key, value in node.items()}
        if "additionalProperties" not in node or "title" not in node:
            return node
        named[node["title"]] = node
        return {"$ref": f"#/components/schemas/{node['title']}"}

    return result | {"paths": lifted(result["paths"])}


@cache
def _document() -> bytes:
    return encode(SchemaGenerator().get_schema(public=True))  # type: ignore[no-untyped-call]


class _Schema(BaseView):
    permission_classes = []  # it holds nothing of the index, and the docs page needs it before a key can be typed in

    def get(self, request: Request) -> HttpResponseBase:
        return tagged(request, _document())


urlpatterns = [
    re_path(r"^api/v1/(?:schema/?|openapi\.json)$", _Schema.as_view()),
    re_path(r"^api/v1/docs/?$", SpectacularSwaggerView.as_view(url="/api/v1/schema")),
]
