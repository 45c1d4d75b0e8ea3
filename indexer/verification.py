"""Checks stored rows against their block hashes again, without a node."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

from indexer import models, store
from indexer.evm import checks, encoding, profiles, signatures
from indexer.evm.records import LAST_ETHEREUM_TYPE, Block, Check
from indexer.models import CORE_TABLES, Chain
from indexer.rows import Rows, from_rows, to_rows
from xchain.core import bulk, keys, spans, workers
from xchain.core.database import snapshot
from xchain.core.progress import Report

_READ_AT_ONCE = {models.Block: 1000, models.Transaction: 2500, models.Log: 10_000}


@dataclass
class Findings:
    blocks: int = 0
    waived: int = 0  # blocks that were stored without some check
    faults: list[str] = field(default_factory=list)


def verify(chain: Chain, report: Report, *, senders: bool = True) -> Iterator[Findings]:
    """Findings for each part of the chain, as they come."""
    total, done = sum(map(len, chain.indexed())), 0
    for findings in _check_all(chain, senders):
        done += findings.blocks
        report(done, max(done, total))
        yield findings


def _check_all(chain: Chain, senders: bool) -> Iterator[Findings]:
    parts = _parts(chain)
    first = next(parts)
    if first[-1] == keys.MAX_BLOCK:
        yield check_span(chain, first, senders)
        return
    with workers.pool(workers.cores()) as pool:
        running: set[Future[Findings]] = {pool.submit(check_span, chain, first, senders)}
        for part in parts:
            running.add(pool.submit(check_span, chain, part, senders))
            if len(running) > 2 * workers.cores():
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        yield from (future.result() for future in running)


def _parts(chain: Chain) -> Iterator[range]:
    """Spans that cover every possible block number, so that stray rows are met too."""
    start = 0
    while start <= keys.MAX_BLOCK:
        part = store.leading_part(chain, range(start, keys.MAX_BLOCK + 1), _READ_AT_ONCE)
        yield part
        start = part.stop


def check_span(chain: Chain, span: range, senders: bool) -> Findings:
    stored: dict[int, Rows] = defaultdict(Rows.empty)
    with snapshot():
        for table, model in enumerate(CORE_TABLES):
            for row in bulk.read(model, chain.bounds(span.start, span[-1])):
                stored[keys.block_of(row[0])][table].append(row)
        indexed, hashes = chain.indexed(), {span.start - 1: store.hash_at(chain, span.start - 1)}
    findings = Findings()
    unindexed = spans.subtract(span, indexed)
    if lost := spans.subtract(span, [*unindexed, *spans.of(stored)]):
        findings.faults.append(f"{chain} {spans.describe(*lost)}: listed as indexed, but not stored")
    for number, rows in sorted(stored.items()):
        if any(number in gap for gap in unindexed) or len(rows.blocks) != 1:
            findings.faults.append(f"{chain} block {number}: has rows, but is not a stored, indexed block")
            continue
        findings.blocks += 1
        try:
            block = from_rows(rows)
            hashes[number] = block.header.hash
            findings.waived += bool(block.unchecked)
            causes = list(_faults(chain, block, rows, hashes.get(number - 1), senders))
        except (*encoding.CANNOT_ENCODE, IndexError, OverflowError):
            causes = ["its rows hold a value that no block can have"]
        findings.faults += [f"{chain} block {number}: {cause}" for cause in causes]
    return findings


def _faults(chain: Chain, block: Block, rows: Rows, parent: bytes | None, senders: bool) -> Iterator[str]:
    yield from (cause for check, cause in checks.faults(block, chain.chain_id).items() if check not in block.unchecked)
    if parent not in (None, block.header.parent_hash):
        yield "its parent hash is not that of the block before"
    checks.number_logs(block)
    for model, derived, kept in zip(CORE_TABLES, to_rows(chain.ordinal, block), rows, strict=True):
        if derived != kept:
            yield f"its {model._meta.verbose_name} rows are not those that follow from the block"
    if senders and Check.TRANSACTIONS not in block.unchecked:
        signed = profiles.committed_count(block, profiles.detect(block.header, chain.chain_id))
        for index, tx in enumerate(block.transactions[:signed]):
            if tx.type <= LAST_ETHEREUM_TYPE and signatures.signer(tx) != tx.sender:
                yield f"transaction {index} was not signed by its sender"
