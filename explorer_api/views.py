"""The REST routes of one chain."""

from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from rest_framework.decorators import api_view
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from explorer_api import presenters, queries
from explorer_api.parameters import BlockPath, ListParameters, TransactionPath, TransferParameters
from explorer_api.queries import Row
from indexer.models import Chain

_READS = ["GET", "HEAD"]


def find_chain(chain_id: str) -> Chain:
    if chain := Chain.objects.filter(chain_id=int(chain_id)).first():
        return chain
    raise NotFound(f"Chain {chain_id} is not indexed here.")


def _listing(
    rows: Callable[[], QuerySet[Row]],
    present: Callable[[Row], presenters.Json],
    parameters: type[ListParameters] = ListParameters,
) -> Callable[..., Any]:
    @api_view(_READS)
    def view(request: Request, chain_id: str) -> Response:
        found, cursor = queries.page(rows(), find_chain(chain_id), **parameters.read(request.query_params))
        after = None if cursor is None else replace_query_param(request.build_absolute_uri(), "cursor", cursor)
        return Response({"results": [present(row) for row in found], "next": after})

    return view


blocks = _listing(queries.blocks, presenters.block)
transactions = _listing(queries.transactions, presenters.transaction)
logs = _listing(queries.logs, presenters.log)
transfers = _listing(queries.transfers, presenters.transfer, TransferParameters)
withdrawals = _listing(queries.withdrawals, presenters.withdrawal)


@api_view(_READS)
def block(request: Request, /, chain_id: str, **path: str) -> Response:
    if found := queries.block(find_chain(chain_id), BlockPath.read(path)["block"]):
        return Response(presenters.block(found))
    raise NotFound(f"Block {path['block']} is not in the index.")


@api_view(_READS)
def transaction(request: Request, /, chain_id: str, **path: str) -> Response:
    if found := queries.by_hash(queries.transactions(), find_chain(chain_id), TransactionPath.read(path)["hash"]):
        return Response(presenters.transaction(found))
    raise NotFound(f"Transaction {path['hash']} is not in the index.")
