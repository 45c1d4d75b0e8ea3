"""The ABI registry and the signature database. Writes need an admin's login or token."""

from typing import Any

import msgspec
from rest_framework.exceptions import NotAuthenticated, NotFound, PermissionDenied, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from explorer_api import holdings, presenters, queries, shapes
from explorer_api.coverage import EVERYTHING, coverage
from explorer_api.parameters import AbiParameters, AbiVersion, KeyedPage, Submission
from explorer_api.presenters import Json
from explorer_api.views.base import body_of, find_chain, route, writer
from indexer import registry, signatures
from indexer.abi import files
from indexer.abi.types import BadAbi
from indexer.models import Chain
from indexer.stages.traces import Traces
from xchain.core.database import writing
from xchain.core.errors import one_line

_ABI_FILE = {"anyOf": [shapes.array(shapes.OBJECT), shapes.OBJECT]}
_SUBMISSION = shapes.record(None, {"signature": shapes.TEXT, "selector": shapes.TEXT}, optional=["selector"])


def _require(request: Request, permission: str) -> None:
    if not request.user.is_authenticated:
        raise (PermissionDenied("The key grants only reads.") if request.auth else NotAuthenticated())
    if not request.user.has_perm(permission):
        raise PermissionDenied(f"This needs the permission {permission}.")


@route("contracts", shapes.page(shapes.ABI_VERSION), KeyedPage)
def contracts(chain: Chain, **paging: Any) -> Json:
    """The contracts that have an ABI, by address."""
    rows, cursor = holdings.abis(chain, **paging)
    return {"results": list(map(presenters.abi_version, rows)), "next": cursor, "coverage": coverage(chain)}


@route("contracts/<address>", shapes.CONTRACT)
def contract(chain: Chain, address: bytes) -> Json:
    """A contract's creation, ABI versions and proxy links.

    One that a contract made is known from traces, which `coverage` is for.
    """
    versions = chain.abis.filter(address=address).order_by("-version").defer("abi")
    links, creation = registry.links_from(chain, [address])[address], queries.creation(chain, address)
    return {
        "address": presenters.hexed(address),
        "creation": creation and presenters.creation(creation),
        "abis": list(map(presenters.abi_version, versions)),
        "proxy_links": list(map(presenters.proxy_link, links)),
        "coverage": coverage(chain, Traces.name, EVERYTHING),
    }


@route("contracts/<address>/abi", shapes.ABI, AbiVersion)
def abi(chain: Chain, address: bytes, **version: int) -> Json:
    """A contract's ABI: the latest, or the version given."""
    if not (found := chain.abis.filter(address=address, **version).order_by("version").last()):
        raise NotFound("No such ABI is registered.")
    return presenters.abi_version(found) | {"abi": found.abi}


@writer("contracts/<address>/abi", shapes.ABI_VERSION, _ABI_FILE, AbiParameters)
def add_abi(request: Request, chain_id: str, address: bytes, **options: Any) -> Response:
    """Registers an ABI, from itself or a compiler's artifact. It needs an admin's login or token."""
    _require(request, "indexer.add_contractabi")
    chain = find_chain(chain_id)
    try:
        read = files.read_abi(body_of(request, files.MAX_FILE_BYTES + 1))
    except BadAbi as error:
        raise ValidationError({"body": [str(error)]}) from None
    read = read._replace(name=one_line(options.get("name") or read.name, 200))
    added, is_new = registry.add(chain, address, read, options["source"], verified=options["verified"])
    return Response(presenters.abi_version(added), 201 if is_new else 200)


@route("signatures/<selector>", shapes.record(None, {"results": shapes.array(shapes.SIGNATURE)}))
def signature(chain: Chain, selector: bytes) -> Json:
    """The signatures that are known for a selector."""
    return {"results": list(map(presenters.signature, signatures.find([selector]).get(selector, ())))}


@writer("signatures", shapes.SIGNATURE, _SUBMISSION)
def add_signature(request: Request, chain_id: str) -> Response:
    """Adds a signature. It needs an admin's login or token."""
    _require(request, "indexer.add_signature")
    find_chain(chain_id)
    try:
        given = Submission.read(msgspec.json.decode(body_of(request, 2**16), type=dict[str, str]))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValidationError({"body": [f"Expected a JSON object of strings: {error}"]}) from None
    try:
        fragment = files.read_signature(given["signature"], given.get("selector"))
    except BadAbi as error:
        raise ValidationError({"signature": [str(error)]}) from None
    with writing():
        signatures.add([fragment], "submitted")
    return Response(presenters.signature(fragment), 201)
