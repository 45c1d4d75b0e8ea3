"""What all outgoing connections share."""

from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

import certifi
import urllib3

from xchain.core.errors import XchainError


def check_url(url: str, *schemes: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0 and url.isprintable():
            urllib3.util.parse_url(url)
            return url
    starts = " or ".join(f"{scheme}://" for scheme in schemes)
    raise XchainError(f"expected a URL that starts with {starts}, with any symbols in its password percent-encoded")


def basic_auth(url: str) -> str | None:
    parts = urlsplit(url)
    return f"{unquote(parts.username or '')}:{unquote(parts.password or '')}" if "@" in parts.netloc else None


@cache
def tls_context() -> Any:
    """The system's authorities, which private networks add to, and certifi's, since some systems show Python none."""
    context = urllib3.util.create_urllib3_context()
    context.load_default_certs()
    context.load_verify_locations(certifi.where())
    return context
