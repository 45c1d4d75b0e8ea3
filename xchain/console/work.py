"""What each action does in the background. Chains are read anew, since time has passed."""

from indexer import chains, leadership, stages
from indexer.backfill import backfill as fill
from indexer.models import Chain
from indexer.stages.decoding import Decoding
from sync import halts, streams
from sync.evm import replica
from sync.records import EVM, Stream
from xchain import operations
from xchain.core import presence, spans
from xchain.core.errors import XchainError
from xchain.core.progress import Report

_MOST_FAULTS = 20  # that an outcome lists


def owner_of(stream: Stream) -> Chain | Stream:
    return chains.get(streams.chain_id(stream)) if stream.db_type == EVM else stream


def _unattended() -> str:
    if presence.live().filter(role__in=["run", "listen"]).exists():
        return ""
    return ". No process follows chains just now: start `xchain run` or `xchain listen`"


def connect(url: str, choices: chains.Choices, report: Report) -> str:
    known = set(Chain.objects.values_list("pk", flat=True))
    chain = next(access.chain for access in chains.connect([url], choices, following=True) if url in access.urls)
    replica.remembered()  # which forgets the sources of a replica that now has a node
    return f"{chain}: {'it now uses this node' if chain.pk in known else 'added'}{_unattended()}"


def set_paused(chain_id: int, paused: bool, report: Report) -> str:
    leadership.set_paused(chain := chains.get(chain_id), paused)
    return f"{chain}: paused" if paused else f"{chain}: resumed{_unattended()}"


def retry(chain_id: int, report: Report) -> str:
    chain = chains.get(chain_id)
    parked = spans.of(chain.parked.values_list("number", flat=True))
    if chain.paused or chain.start is None:
        raise XchainError(f"{chain} is not being followed. Resume it, or backfill {spans.describe(*parked)}")
    leadership.restart(chain)
    return f"{chain}: {spans.describe(*parked)} will be tried again{_unattended()}"


def backfill(chain_id: int, first: int | None, last: int | None, report: Report) -> str:
    if not (access := replica.reach(chain := chains.get(chain_id))):
        raise XchainError(f"{chain} has no node. Add it again by its URL")
    return f"{chain}: {spans.describe(fill(access, first, last, stages.chosen(chain.skipped), None))} indexed"


def roll_back(stream: Stream, keep: int, report: Report) -> str:
    return operations.roll_back(owner_of(stream), keep)


def verify(stream: Stream, senders: bool, report: Report) -> str:
    listed: list[str] = []

    def complain(fault: str) -> None:
        if len(listed) < _MOST_FAULTS:
            listed.append(fault)

    if isinstance(owner := owner_of(stream), Chain):
        faults, summary = operations.verify_chain(owner, report, complain, senders=senders)
    else:
        faults, summary = operations.verify_stream(streams.entries(owner)[0], report, complain)
    if faults:
        raise XchainError("\n".join([operations.failed_checks(faults), *listed]))
    return summary


def clear_halt(stream: Stream, report: Report) -> str:
    return halts.clear(stream)


def decode(chain_id: int, report: Report) -> str:
    Decoding().catch_up(chain := chains.get(chain_id))
    if left := spans.without(chain.indexed(), chain.indexed(Decoding.name)):
        return f"{chain}: pages use the ABI now. Filters for {spans.describe(*left)} follow as the stages reach them"
    return f"{chain}: its history is decoded"
