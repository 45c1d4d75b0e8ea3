from django.urls import re_path

from explorer_api.views import blocks, contracts, tokens, traces
from explorer_api.views.base import View

_ROUTES: dict[str, View] = {
    "blocks": blocks.blocks,
    "blocks/<block>": blocks.block,
    "transactions": blocks.transactions,
    "transactions/<hash>": blocks.transaction,
    "logs": blocks.logs,
    "token-transfers": blocks.transfers,
    "withdrawals": blocks.withdrawals,
    "transactions/<hash>/trace": traces.trace,
    "internal-transactions": traces.internal_transactions,
    "created-contracts": traces.created_contracts,
    "tokens": tokens.tokens,
    "tokens/<address>": tokens.token,
    "tokens/<address>/holders": tokens.holders,
    "tokens/<address>/balances/<holder>": tokens.balance,
    "tokens/<address>/owners/<token_id>": tokens.owner,
    "addresses/<address>/tokens": tokens.held_by,
    "balance-corrections": tokens.corrections,
    "contracts/<address>": contracts.contract,
    "contracts/<address>/abi": contracts.abi,
    "signatures": contracts.submit_signature,
    "signatures/<selector>": contracts.signature,
}

urlpatterns = [
    re_path(
        rf"^api/v1/chains/(?P<chain_id>[0-9]{{1,77}})/{route.replace('<', '(?P<').replace('>', '>[^/]+)')}/?$", view
    )
    for route, view in _ROUTES.items()
]
