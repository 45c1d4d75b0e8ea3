"""What is derived behind the core index. Each stage has its own progress, and none holds up the head."""

from collections.abc import Collection

from indexer import registry
from indexer.models import Chain
from indexer.stages.balances import Balances
from indexer.stages.base import Stage
from indexer.stages.contracts import Contracts
from indexer.stages.decoding import Decoding
from indexer.stages.lookups import FourByte, Sourcify
from indexer.stages.search import Search
from indexer.stages.statistics import Statistics
from indexer.stages.tokens import Tokens
from indexer.stages.topics import Topics
from indexer.stages.traces import Traces

# A stage stands after the one it needs. Locks are taken in this order, and stages unwind in the reverse.
ALL: tuple[Stage, ...] = (
    Topics(),
    Tokens(),
    Balances(),
    Contracts(),
    Sourcify(),
    Decoding(),
    FourByte(),
    Statistics(),
    Search(),
    Traces(),
)
BY_NAME = {stage.name: stage for stage in ALL}
TABLES = tuple(model for stage in ALL for model in stage.bulk_tables)


def chosen(skipped: Collection[str]) -> list[Stage]:
    """Skipping a stage skips those that need it."""
    left: dict[str, Stage] = {}
    for stage in ALL:
        if stage.name not in skipped and stage.needs in (None, *left):
            left[stage.name] = stage
    return list(left.values())


def lock_all(chain: Chain) -> None:
    """Before the chain's own lock, as every stage takes them."""
    for stage in ALL:
        registry.lock_stage(chain, stage.name)
