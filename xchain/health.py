"""The routes about the server itself."""

from django.db import Error
from django.urls import path, re_path
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from indexer import status
from indexer.models import Chain
from sync import service
from sync.evm import replication


@api_view(["GET", "HEAD"])
def health(request: Request) -> Response:
    state, body = service.current.health() if service.current.active else ("healthy", {})
    try:
        body["chains"] = replication.of_all()
    except Error:
        state, body = "degraded", body | {"error": "The database does not answer.", "chains": []}
    if not all(map(status.is_well, body["chains"])):
        state = "degraded"
    return Response({"status": state} | body, 200 if state == "healthy" else 503)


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


urlpatterns = [path("", index), re_path(r"^health/?$", health)]
