"""One shape for every error: {"error": text, "code": name}."""

from typing import Any

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, JsonResponse
from rest_framework import exceptions
from rest_framework.response import Response


def text_of(error: exceptions.APIException) -> str:
    if isinstance(error, exceptions.NotAuthenticated):
        return "Unauthorized"
    if isinstance(error.detail, dict):
        return "; ".join(f"{name}: {' '.join(map(str, faults))}" for name, faults in error.detail.items())
    return str(error.detail)


def api_error(error: Exception, context: dict[str, Any]) -> Response | None:
    from rest_framework.views import exception_handler  # which imports this module through the settings

    response = exception_handler(error, context)
    if response is None or not isinstance(error, exceptions.APIException):
        return response
    response.data = {"error": text_of(error), "code": error.default_code}
    return response


def bad_request(request: HttpRequest, exception: Exception) -> JsonResponse:
    text = "Bad request: it is malformed, or too large."
    if isinstance(exception, DisallowedHost):
        text = "Bad request. To reach this server by another name, list it in XCHAIN_ALLOWED_HOSTS."
    return JsonResponse({"error": text, "code": "bad_request"}, status=400)


def not_found(request: HttpRequest, exception: Exception) -> JsonResponse:
    return JsonResponse({"error": "No such route.", "code": "not_found"}, status=404)


def server_error(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"error": "The server failed; its log has the cause.", "code": "server_error"}, status=500)
