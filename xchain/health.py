"""The routes about the server itself."""

import threading

from django.db import Error
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.urls import path, re_path
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers
from rest_framework.decorators import api_view, renderer_classes
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from explorer_api.pages import urls as pages
from explorer_api.pages.base import wants_page
from indexer import status
from indexer.models import Chain
from sync import service
from sync.evm import replication
from xchain.core import presence
from xchain.monitoring.overview import Overview

draining = threading.Event()
_STARTED = timezone.now()


@api_view(["GET", "HEAD"])
def health(request: Request) -> Response:
    state, body = service.current.health() if service.current.active else ("healthy", {})
    try:
        body["chains"] = replication.of_all()
        # An index that was left before this server started is a finished one.
        if presence.silent().filter(seen_at__gt=_STARTED, pk__in=Chain.objects.values("leader")).exists():
            state = "degraded"
    except Error:
        state, body = "degraded", body | {"error": "The database does not answer.", "chains": []}
    if not all(map(status.is_well, body["chains"])):
        state = "degraded"
    return Response({"status": state} | body, 200 if state == "healthy" else 503)


@require_safe
def ready(request: HttpRequest) -> HttpResponse:
    """For load balancers, which have no key: whether this server can answer, however the chains are."""
    state = "starting" if service.current.active and not service.current.ready else "ready"
    if draining.is_set():
        state = "stopping"
    try:
        Chain.objects.exists()
    except Error:
        state = "no database"
    return JsonResponse({"status": state}, status=200 if state == "ready" else 503)


class _ForAnyAccept(JSONRenderer):
    """Errors are JSON, though Prometheus asks for text."""

    media_type = "*/*"


@api_view(["GET", "HEAD"])
@renderer_classes([JSONRenderer, _ForAnyAccept])
def metrics(request: Request) -> HttpResponse:
    from xchain.monitoring.exposition import Exposition  # only servers that are scraped pay for the import

    return HttpResponse(Exposition(Overview()).text(), content_type="text/plain; version=0.0.4; charset=utf-8")


@api_view(["GET", "HEAD"])
def index(request: Request) -> Response:
    """Where to go from the printed address."""
    link = request.build_absolute_uri
    lists = ("blocks", "transactions", "logs", "token-transfers", "withdrawals", "internal-transactions", "tokens")
    chains = {
        chain_id: {name: link(f"/api/v1/chains/{chain_id}/{name}") for name in lists}
        for chain_id in Chain.objects.values_list("chain_id", flat=True)
    }
    streams = {"status": link("/status"), "catalog": link("/catalog")}
    return Response({"health": link("/health"), "admin": link("/admin/"), "chains": chains} | streams)


@csrf_exempt
@vary_on_headers("Accept")
def root(request: HttpRequest) -> HttpResponseBase:
    return (pages.front if wants_page(request) else index)(request)


urlpatterns = [
    path("", root),
    re_path(r"^health/?$", health),
    re_path(r"^ready/?$", ready),
    re_path(r"^metrics/?$", metrics),
]
