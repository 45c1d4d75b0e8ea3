"""The ABI registry and the signature database. Writes need an admin's login or token."""

from typing import IO, Any, cast

from rest_framework.decorators import api_view, parser_classes
from rest_framework.exceptions import NotAuthenticated, NotFound, PermissionDenied, ValidationError
from rest_framework.parsers import BaseParser
from rest_framework.request import Request
from rest_framework.response import Response

from explorer_api import presenters
from explorer_api.parameters import AbiParameters, AbiVersion, Path, Submission
from explorer_api.presenters import Json
from explorer_api.views.base import find_chain, reader
from indexer import registry, signatures
from indexer.abi import files
from indexer.abi.types import BadAbi
from indexer.models import Chain
from xchain.core.database import writing
from xchain.core.errors import one_line


class FileParser(BaseParser):
    """The body as it is, whatever type the client calls it."""

    media_type = "*/*"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> dict[str, bytes]:
        return {"content": stream.read(files.MAX_FILE_BYTES + 1)}


def _require(request: Request, permission: str) -> None:
    if not request.user.is_authenticated:
        raise (PermissionDenied("The key grants only reads.") if request.auth else NotAuthenticated())
    if not request.user.has_perm(permission):
        raise PermissionDenied(f"This needs the permission {permission}.")


@reader()
def contract(chain: Chain, address: bytes) -> Json:
    versions = chain.abis.filter(address=address).order_by("-version").defer("abi")
    links = registry.links_from(chain, [address])[address]
    return {
        "address": f"0x{address.hex()}",
        "abis": list(map(presenters.abi_version, versions)),
        "proxy_links": list(map(presenters.proxy_link, links)),
    }


@api_view(["GET", "HEAD", "POST"])
@parser_classes([FileParser])
def abi(request: Request, /, chain_id: str, **path: str) -> Response:
    address = Path.read(path)["address"]
    if request.method == "POST":
        return _add_abi(request, chain_id, address)
    versions = find_chain(chain_id).abis.filter(address=address, **AbiVersion.read(request.query_params))
    if not (found := versions.order_by("version").last()):
        raise NotFound("No such ABI is registered.")
    return Response(presenters.abi_version(found) | {"abi": found.abi})


def _add_abi(request: Request, chain_id: str, address: bytes) -> Response:
    _require(request, "indexer.add_contractabi")
    chain, options = find_chain(chain_id), AbiParameters.read(request.query_params)
    try:
        read = files.read_abi(cast(dict[str, bytes], request.data).get("content", b""))
    except BadAbi as error:
        raise ValidationError({"body": [str(error)]}) from None
    read = read._replace(name=one_line(options.get("name") or read.name, 200))
    added, is_new = registry.add(chain, address, read, options["source"], verified=options["verified"])
    return Response(presenters.abi_version(added), 201 if is_new else 200)


@reader()
def signature(chain: Chain, selector: bytes) -> Json:
    return {"results": list(map(presenters.signature, signatures.find([selector]).get(selector, ())))}


@api_view(["POST"])
def submit_signature(request: Request, /, chain_id: str) -> Response:
    _require(request, "indexer.add_signature")
    find_chain(chain_id)
    given: dict[str, Any] = Submission.read(request.data if isinstance(request.data, dict) else {})
    try:
        fragment = files.read_signature(given["signature"], given.get("selector"))
    except BadAbi as error:
        raise ValidationError({"signature": [str(error)]}) from None
    with writing():
        signatures.add([fragment], "submitted")
    return Response(presenters.signature(fragment), 201)
