"""Keeps the credentials in URLs out of logs, pages and replies. Providers put keys in the path and query too."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from xchain.core.errors import one_line

_URL = re.compile(r"[a-z][a-z0-9+]{0,15}://\S+", re.IGNORECASE)
_SHORTEST_KEY = 6  # shorter path segments are words such as "v3"


def redact(url: str) -> str:
    """The scheme, host and port alone."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises where part of a password was taken for the port
    except ValueError:
        return "a malformed URL"
    hidden = parts.path.strip("/") + parts.query + parts.fragment
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{'/...' if hidden else ''}"


def redact_urls(text: str) -> str:
    return _URL.sub(lambda found: redact(found.group()), text)


def scrub(text: object, url: str, *more: str) -> str:
    """What a library or a server said about `url`, on one line and without any secret part of it."""
    parts = urlsplit(url)
    pieces = [*parts.path.split("/"), parts.query, *(value for _, value in parse_qsl(parts.query))]
    secrets = {parts.username, parts.password, *more, *(piece for piece in pieces if len(piece) >= _SHORTEST_KEY)}
    said = redact_urls(str(text)[:10_000])
    for secret in sorted({form for s in secrets if s for form in (s, unquote(s))}, key=len, reverse=True):
        said = said.replace(secret, "***")
    return one_line(said)
