from collections.abc import Callable
from typing import Any

from django.urls import re_path

from explorer_api import views

_ROUTES: dict[str, Callable[..., Any]] = {
    "blocks": views.blocks,
    "blocks/(?P<block>[^/]+)": views.block,
    "transactions": views.transactions,
    "transactions/(?P<hash>[^/]+)": views.transaction,
    "logs": views.logs,
    "token-transfers": views.transfers,
    "withdrawals": views.withdrawals,
}

urlpatterns = [re_path(rf"^chains/(?P<chain_id>[0-9]{{1,77}})/{route}/?$", view) for route, view in _ROUTES.items()]
