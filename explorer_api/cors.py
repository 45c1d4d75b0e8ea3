"""Lets the web pages that CORS_ORIGIN lists read the API."""

import re
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.utils.cache import patch_vary_headers

from explorer_api.coverage import HEADER
from xchain.core.access import cors_origin

_PATHS = re.compile("/(api|v2|chains/[0-9]+/api)(/|$)")

Handler = Callable[[HttpRequest], HttpResponseBase]


def middleware(get_response: Handler) -> Handler:
    def handle(request: HttpRequest) -> HttpResponseBase:
        origin = cors_origin(request.headers.get("origin"))
        if not (origin and _PATHS.match(request.path)):
            return get_response(request)
        if request.method == "OPTIONS":  # a preflight, which carries no key
            reply: HttpResponseBase = HttpResponse(status=204)
            reply["Access-Control-Allow-Headers"] = "authorization, content-type, if-none-match"
        else:
            reply = get_response(request)
            reply["Access-Control-Expose-Headers"] = f"ETag, Retry-After, {HEADER}, X-More-Results"
        reply["Access-Control-Allow-Origin"] = origin
        patch_vary_headers(reply, ["Origin"])
        return reply

    return handle
