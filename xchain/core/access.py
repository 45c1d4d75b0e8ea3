"""Who may read, and where the server may listen."""

import hmac
import ipaddress
from typing import Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.permissions import BasePermission
from rest_framework.request import Request


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def client_address(peer: str, forwarded: str) -> str:
    """Only the last entry is the trusted proxy's own word."""
    return (forwarded.rpartition(",")[2].strip()[:64] if settings.SYNC.trust_proxy else "") or peer


def is_key(key: bytes) -> bool:
    return bool(settings.API_KEY) and hmac.compare_digest(key, settings.API_KEY.encode())


def holds_key(authorization: bytes) -> bool:
    scheme, _, key = authorization.partition(b" ")
    return scheme.lower() == b"bearer" and is_key(key)


def is_open_to(address: str) -> bool:
    # The address matters under another ASGI server, which `serve` could not stop from listening widely.
    return not settings.API_KEY and (settings.PUBLIC or is_loopback(address))


def cors_origin(origin: str | None) -> str | None:
    """What `Access-Control-Allow-Origin` says to a page of this origin, if CORS_ORIGIN admits it."""
    if origin in settings.SYNC.origins:
        return origin
    return "*" if origin and settings.SYNC.origins == ["*"] else None


class KeyAuthentication(BaseAuthentication):
    """Accepts `Authorization: Bearer <SYNC_API_KEY>`. The holder stays anonymous: the key grants reads alone."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, str] | None:
        return (AnonymousUser(), "key") if holds_key(get_authorization_header(request)) else None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class MayRead(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        return bool(request.auth or request.user.is_authenticated or is_open_to(request.META.get("REMOTE_ADDR", "")))
