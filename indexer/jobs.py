"""What a worker process does. A job names blocks; it never carries them."""

import os

from django.conf import settings
from django.db import connection

from indexer.access import Access
from indexer.ingest import Outcome, ingest
from indexer.node.source import NodeSource

_access: Access
_source: NodeSource

# Workers use the values of the process that starts them.
SHARED_SETTINGS = ("RETRY_SECONDS", "RPC_TIMEOUT_SECONDS", "MAX_REPLY_BYTES")


def start(access: Access, shared: dict[str, float], behind_head: bool) -> None:
    global _access, _source
    for name, value in shared.items():
        setattr(settings, name, value)
    if behind_head:
        os.nice(10)
    _access, _source = access, access.source()


def index(span: range) -> Outcome:
    try:
        return ingest(_access.chain, _source, span, history=True)
    except Exception:
        connection.close()  # it may be broken
        raise
