"""A database that is away is no bug of the server, and a client should try again."""

import logging

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from explorer_api.pages.base import rendered, wants_page
from xchain.core.errors import one_line

log = logging.getLogger(__name__)

_TEXT = "The database failed. Try again in a moment."


class DatabaseAway(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OperationalError | InterfaceError):
            return None
        log.error("the database failed a request: %s", one_line(error))
        if wants_page(request):
            return rendered("error", {"title": "Unavailable", "text": _TEXT, "status": 503}, 503)
        return JsonResponse({"error": _TEXT, "code": "unavailable"}, status=503)
