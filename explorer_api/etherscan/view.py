"""Takes a request to its action, and puts the answer in Etherscan's envelope."""

from contextlib import suppress

from django.http import HttpRequest, HttpResponse
from django.urls import re_path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from rest_framework.exceptions import APIException, NotFound

from explorer_api import limits, node
from explorer_api.coverage import HEADER, header
from explorer_api.etherscan import balances, blocks, contracts, history, proxy  # noqa: F401 (they declare actions)
from explorer_api.etherscan.base import ACTIONS, Failure, Query
from explorer_api.presenters import Json, encode
from explorer_api.views.base import find_chain
from indexer.models import Chain
from xchain.core import access
from xchain.core.database import release
from xchain.core.replies import text_of

_NO_CHAIN = "Missing or unsupported chainid parameter, please see /v2/chainlist for the list of supported chainids"
_NO_ACTION = "Error! Missing Or invalid Action name"
_PROXIED = {method.lower(): method for method in proxy.METHODS}


@csrf_exempt  # nothing here acts on a login's behalf
@require_http_methods(["GET", "HEAD", "POST"])
def serve(request: HttpRequest, chain_id: str = "", listing: bool = False) -> HttpResponse:
    query, headers = Query(request.GET.dict() | request.POST.dict()), {"Cache-Control": "no-store"}
    try:
        if wait := limits.wait_for(request):
            headers["Retry-After"] = str(wait)
            raise Failure("Max rate limit reached")
        if not _may_read(request, query):
            raise Failure("Invalid API Key")
        body = _chain_list(request) if listing else _answer(query, chain_id or query.text("chainid"))
    except Failure as failure:
        body = {"status": "0", "message": failure.message, "result": failure.result}
    if query.coverage:
        headers[HEADER] = header(query.coverage)
    if query.has_more:
        headers["X-More-Results"] = "true"
    return HttpResponse(encode(body), "application/json", headers=headers)


def _may_read(request: HttpRequest, query: Query) -> bool:
    return (
        access.is_open_to(request.META.get("REMOTE_ADDR", ""))
        or access.is_key(query.text("apikey").encode())
        or access.holds_key(request.headers.get("authorization", "").encode(errors="replace"))
        or request.user.is_authenticated
    )


def _answer(query: Query, chain_id: str) -> Json:
    module, name = query.text("module").lower(), query.text("action").lower()
    if module == "proxy":
        query.chain = _chain(chain_id)
        if name not in _PROXIED:
            raise Failure(_NO_ACTION)
        release()
        return proxy.answer(query, _PROXIED[name])
    try:
        with limits.reading():
            query.chain = _chain(chain_id)
            if module not in ACTIONS:
                raise Failure("Error! Missing Or invalid Module name")
            if name not in ACTIONS[module]:
                raise Failure(_NO_ACTION)
            return {"status": "1", "message": "OK", "result": ACTIONS[module][name](query)}
    except limits.TooCostly:
        raise Failure("Query Timeout occured. Please select a smaller result dataset") from None  # as they spell it
    except APIException as error:
        raise Failure(f"Error! {text_of(error)}") from None
    except node.Unavailable as error:
        raise Failure(f"Error! That is unavailable. {error}") from None


def _chain(chain_id: str) -> Chain:
    """Some clients name none, which will do where there is only one."""
    if not chain_id and len(every := Chain.objects.all()[:2]) == 1:
        return every[0]
    if chain_id.isascii() and chain_id.isdigit() and len(chain_id) <= 78:
        with suppress(NotFound):
            return find_chain(chain_id)
    raise Failure(_NO_CHAIN)


def _chain_list(request: HttpRequest) -> Json:
    root = request.build_absolute_uri("/")
    chains = [
        {
            "chainname": str(chain).capitalize(),
            "chainid": str(chain.chain_id),
            "blockexplorer": root,
            "apiurl": f"{root}v2/api?chainid={chain.chain_id}",
            "status": 2 if chain.halt or chain.error else 1,
            "comment": "",
        }
        for chain in Chain.objects.order_by("chain_id")
    ]
    return {"comments": "Status 1 is ok, and 2 is degraded.", "totalcount": len(chains), "result": chains}


urlpatterns = [
    re_path(r"^(?:v2/)?api/?$", serve),
    re_path(r"^chains/(?P<chain_id>[0-9]{1,78})/api/?$", serve),
    re_path(r"^v2/chainlist/?$", serve, {"listing": True}),
]
