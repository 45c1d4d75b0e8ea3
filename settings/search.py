"""Settings of search."""

from settings import environment as env

SEARCH_URL = env.url("SEARCH_URL", "https", "http").rstrip("/")
