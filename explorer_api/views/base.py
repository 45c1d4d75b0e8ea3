"""What the routes share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from rest_framework.decorators import api_view
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from explorer_api.parameters import Parameters, Path
from explorer_api.presenters import Json
from indexer.models import Chain
from xchain.core.database import snapshot

View = Callable[..., Any]


def find_chain(chain_id: str) -> Chain:
    if chain := Chain.objects.filter(chain_id=int(chain_id)).first():
        return chain
    raise NotFound(f"Chain {chain_id} is not indexed here.")


def reader(parameters: type[Parameters] = Parameters) -> Callable[[Callable[..., Json]], View]:
    """Makes a GET route of a function of the chain and the checked parameters. All its reads see one state.

    A `next` in its answer is a cursor, and becomes a URL.
    """

    def decorate(answer: Callable[..., Json]) -> View:
        @api_view(["GET", "HEAD"])
        @wraps(answer)
        def view(request: Request, /, chain_id: str, **path: str) -> Response:
            arguments = Path.read(path) | parameters.read(request.query_params)
            with snapshot():
                body = answer(find_chain(chain_id), **arguments)
            if body.get("next") is not None:
                body["next"] = replace_query_param(request.build_absolute_uri(), "cursor", body["next"])
            return Response(body)

        return view

    return decorate
