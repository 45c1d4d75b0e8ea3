"""Clears a halt, for the command and the console."""

from indexer import chains
from sync import streams
from sync.evm import replication
from sync.records import EVM, Stream
from xchain.core.errors import XchainError, one_line


def clear(stream: Stream) -> str:
    if stream.db_type == EVM:
        was = replication.clear_halt(chain := chains.get(streams.chain_id(stream)))
        if chain.halt and not was:
            raise XchainError(f"{chain} is read from a node, and only a rollback clears its halt: {chain.halt}")
    else:
        was = streams.own_replica(stream).clear_halt()
    return f"{stream}: " + (f"cleared the halt ({one_line(was['reason'])})" if was else "not halted")
