"""Search."""

from rest_framework import serializers

from explorer_api import presenters, shapes
from explorer_api.coverage import EVERYTHING, coverage
from explorer_api.parameters import Parameters
from explorer_api.presenters import Json
from explorer_api.search import DEFAULT_LIMIT, MAX_LENGTH, MAX_LIMIT, find
from explorer_api.views.base import route
from explorer_api.views.blocks import decoded_logs, decoded_transactions
from indexer.models import CORE, Chain
from indexer.stages.decoding import Decoding
from indexer.stages.search import Search
from indexer.stages.tokens import Tokens

_FOUND = shapes.record(
    "Found",
    {
        "blocks": shapes.array(shapes.BLOCK),
        "transactions": shapes.array(shapes.TRANSACTION),
        "addresses": shapes.array(shapes.ADDRESS),
        "tokens": shapes.array(shapes.TOKEN),
        "contracts": shapes.array(shapes.ABI_VERSION),
        "signatures": shapes.array(shapes.SIGNATURE),
        "logs": shapes.array(shapes.LOG),
        "engine": shapes.choice(["sql", "opensearch"]),
        "coverage": shapes.COVERAGE,
    },
)


class SearchParameters(Parameters):
    q = serializers.CharField(max_length=MAX_LENGTH, help_text="What to look for.")
    limit = serializers.IntegerField(
        min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT, help_text="For each kind of result."
    )


@route("search", _FOUND, SearchParameters)
def search(chain: Chain, q: str, limit: int = DEFAULT_LIMIT) -> Json:
    """Search by hash, address, block number, token name or symbol, contract name, signature, or text in events.

    Each kind of result has a list of its own, with the best first.
    """
    found = find(chain, q, limit)
    return {
        "blocks": list(map(presenters.block, found.blocks)),
        "transactions": decoded_transactions(chain, found.transactions),
        "addresses": list(map(presenters.hexed, found.addresses)),
        "tokens": list(map(presenters.token, found.tokens)),
        "contracts": list(map(presenters.abi_version, found.contracts)),
        "signatures": list(map(presenters.signature, found.signatures)),
        "logs": decoded_logs(chain, found.logs),
        "engine": found.engine,
        "coverage": _coverage(chain, found.engine),
    }


def _coverage(chain: Chain, engine: str) -> Json:
    """That of the first part of the index that is behind."""
    stages = [CORE, Tokens.name, *[Decoding.name] * Decoding().is_on(chain), *[Search.name] * (engine != "sql")]
    parts = [coverage(chain, stage, EVERYTHING if stage == CORE else None) for stage in stages]
    return next((part | {"status": "partial"} for part in parts if part["status"] != "complete"), parts[0])
