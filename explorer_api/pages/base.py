"""What all pages share: the API's access rule and limits, a strict content security policy, and errors as pages."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.loader import render_to_string
from rest_framework import exceptions
from rest_framework.request import Request

from explorer_api import limits
from explorer_api.pages import notes
from explorer_api.pages.names import Names
from explorer_api.parameters import Parameters, Path
from explorer_api.presenters import Json
from explorer_api.views.base import BaseView, find_chain
from indexer.models import Chain
from xchain.core import replies

Answer = Callable[..., Json | str]  # a template's context, or where to go instead

PAGE_SIZE = 25
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_OF_THE_API = re.compile("/(api|v2|chains/[^/]+/api)(/|$)")
_TABS = {"transfers": "Token transfers", "held": "Tokens held", "logs": "Events", "blocks": "Blocks made"}
_TITLES = {400: "That cannot be shown", 401: "Sign in to read this index", 404: "Not found", 429: "Too many requests"}


def rendered(template: str, context: Json, status: int = 200) -> HttpResponse:
    # Half of a surrogate pair can come in a node's JSON, or in an ABI.
    content = render_to_string(f"pages/{template}.html", context).encode(errors="replace")
    headers = {"Content-Security-Policy": POLICY, "Cache-Control": "private, no-cache"}
    return HttpResponse(content, status=status, headers=headers)


def listed(route: Callable[..., Json], takes: type[Parameters], query: QueryDict, *args: Any, **given: Any) -> Json:
    """One page of a REST list. Other parameters are ignored, since links gather them."""
    paging = takes.read({"limit": PAGE_SIZE} | {name: query[name] for name in ("cursor",) if name in query})
    paging.pop("format", None)
    return route(*args, **paging | given)


def tab_of(query: QueryDict, names: Iterable[str]) -> Json:
    """A tab's name is that of the template of its rows."""
    tabs = {name: _TABS.get(name, name.capitalize()) for name in names}
    tab = query["tab"] if query.get("tab") in tabs else next(iter(tabs))
    return {"tabs": tabs, "tab": tab, "rows": tab}


class Page(BaseView):
    """`answer` takes the chain, the query and the checked parts of the path."""

    answer: Answer | None = None
    template = ""
    _shown: Json = {}

    def get(self, request: Request, chain_id: str | None = None, **path: str) -> HttpResponse:
        assert self.answer
        with limits.reading():
            ids = list(Chain.objects.order_by("ordinal").values_list("chain_id", flat=True))
            self._shown = {"chain_ids": ids, "request": request}
            if chain_id is None and not ids:
                return rendered("no_chain", self._shown)
            if ids:  # so that an error page has a search box
                self._shown["base"] = f"/chains/{ids[0]}"
            chain = find_chain(chain_id or ids[0])
            self._shown |= {"chain": chain, "base": f"/chains/{chain.chain_id}", "warnings": notes.of_chain(chain)}
            context = self.answer(chain, request.query_params, **Path.read(path))
            if isinstance(context, str):
                return redirect(f"{self._shown['base']}/{context}")
            context |= self._shown | {"names": Names(chain, context), "api": f"/api/v1{self._shown['base']}"}
        live = "live" in request.query_params and context.get("updates")
        return rendered(f"{self.template}_live" if live else self.template, context)

    def handle_exception(self, exc: Exception) -> Any:
        answer = super().handle_exception(exc)  # which raises what is not the client's doing
        text, status = answer.data["error"], answer.status_code
        if isinstance(exc, exceptions.NotAuthenticated):
            text = "This server is private. Reading needs a login, or the API key as a bearer token."
        elif isinstance(exc, limits.TooCostly):
            text = "The database took too long. Try again in a moment."
        context = {"title": _TITLES.get(status, "That did not work"), "text": text, "status": status}
        reply = rendered("error", self._shown | context | {"request": self.request}, status)
        for name in ("Retry-After", "WWW-Authenticate"):
            if name in answer:
                reply[name] = answer[name]
        return reply


def wants_page(request: HttpRequest) -> bool:
    return "text/html" in request.headers.get("accept", "") and not _OF_THE_API.match(request.path)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if not wants_page(request):
        return replies.not_found(request, exception)
    return rendered("error", {"title": _TITLES[404], "text": "There is no page at this address.", "status": 404}, 404)


def server_error(request: HttpRequest) -> HttpResponse:
    if not wants_page(request):
        return replies.server_error(request)
    text = "Its log has the cause. Try again in a moment."
    return rendered("error", {"title": "The server failed", "text": text, "status": 500}, 500)
