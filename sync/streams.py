"""The streams that a command works on, without a running service."""

import argparse
from typing import TYPE_CHECKING, Any

from django.conf import settings

from sync import service
from sync.client.peer import Peer
from sync.hub import Entry, Hub
from sync.records import EVM, Json, Stream, mark_fields
from xchain.core.errors import XchainError
from xchain.core.redaction import redact

if TYPE_CHECKING:
    from sync.mariadb.replica import Replica


def _argument(text: str) -> Stream:
    try:
        return Stream.parse(text)
    except XchainError as error:
        raise argparse.ArgumentTypeError(error) from None


def add_option(parser: Any, help: str, *, required: bool = False) -> None:
    parser.add_argument("--stream", type=_argument, required=required, metavar="DBTYPE/CHAIN/NETWORK", help=help)


def as_chain(options: dict[str, Any]) -> None:
    """An EVM stream is another name for its chain."""
    if (stream := options["stream"]) and stream.db_type == EVM:
        options.update(chain=chain_id(stream), stream=None)


def chain_id(stream: Stream) -> int:
    if not (stream.chain.isdecimal() and stream.network == "main"):
        raise XchainError(f"{stream} is not an EVM stream, such as evm/1/main")
    return int(stream.chain)


def entries(wanted: Stream | None = None) -> list[Entry]:
    if not settings.SYNC.enabled:
        raise XchainError("XChain's streams are found through its hub: set HUB_API_HOST")
    found = Hub().entries()
    if wanted and wanted not in (streams := [entry.stream for entry in found]):
        raise XchainError(f"the hub lists no stream {wanted}; it has {', '.join(map(str, streams)) or 'none'}")
    return [entry for entry in found if wanted in (None, entry.stream)]


def replica(entry: Entry) -> "Replica":
    from sync.mariadb.replica import Replica

    return Replica(service.open_database(entry))


def own_replica(stream: Stream) -> "Replica":
    """For commands that write."""
    [entry] = entries(stream)
    if not settings.SYNC.replicas:
        raise XchainError(
            f"without REPLICA_DB_HOST, {entry.name} is the source of {stream}, and xchain never changes a source"
        )
    return replica(entry)


def peers(stream: Stream) -> list[Peer]:
    return [Peer(url, stream) for url in settings.SYNC.sources]


def describe(entry: Entry) -> Json:
    row = {"stream": str(entry.stream), "database": entry.name}
    try:
        tip, source, halt = (copy := replica(entry)).stored_state()
    except XchainError as error:
        return row | {"error": str(error)}
    return (
        row
        | mark_fields(tip, copy.hash_names)
        | {"rows_from": source and redact(source), "halted": bool(halt), "halt": halt}
    )
