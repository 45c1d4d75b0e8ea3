"""Takes a chain's last block off and puts it back, with every stage, without a command's start-up.

`commands` runs this on a database. It prints the median milliseconds of each.
"""

import os
import sys
import time
from statistics import median

import django


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    django.setup()
    from indexer import chains, reorgs, stages
    from indexer.ingest import ingest
    from indexer.stages.runner import Runner

    (access,) = chains.connect([sys.argv[1]], chains.Choices(), following=False)
    chain, source, runner = access.chain, access.source(), Runner(access, stages.ALL, count=1)
    top, pairs = source.head_number(), []

    def index(number: int) -> None:
        source.node.call("replay_setHead", number, about="head")
        assert ingest(chain, source, range(number, number + 1), history=False).written
        runner.catch_up(range(number + 1), lambda done, total: None)
        assert not runner.errors

    # The backfill read every token at its last block, whose loss has them all read again. A follower's are spread.
    reorgs.rollback(chain, top - 2)
    index(top - 1)
    index(top)
    for _ in range(15):
        began = time.perf_counter()
        reorgs.rollback(chain, top - 1)
        undone = time.perf_counter()
        index(top)
        pairs.append((undone - began, time.perf_counter() - undone))
    print(*(1000 * median(column) for column in zip(*pairs, strict=True)))


if __name__ == "__main__":
    main()
