"""The routes about the server itself."""

from django.db import Error
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from indexer import status
from indexer.models import Chain


@api_view(["GET", "HEAD"])
def health(request: Request) -> Response:
    try:
        chains = status.of_all()
    except Error:
        return Response({"status": "degraded", "error": "The database does not answer.", "chains": []}, 503)
    well = all(map(status.is_well, chains))
    return Response({"status": "healthy" if well else "degraded", "chains": chains}, 200 if well else 503)


@api_view(["GET", "HEAD"])
def index(request: Request) -> Response:
    """Where to go from the printed address."""
    link = request.build_absolute_uri
    lists = ("blocks", "transactions", "logs", "token-transfers", "withdrawals", "internal-transactions", "tokens")
    chains = {
        chain_id: {name: link(f"/api/v1/chains/{chain_id}/{name}") for name in lists}
        for chain_id in Chain.objects.values_list("chain_id", flat=True)
    }
    return Response({"health": link("/health"), "admin": link("/admin/"), "chains": chains})
