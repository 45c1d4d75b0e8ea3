"""Real processes under seeded node faults, reorgs and kill -9. More seeds: SIMULATION_SEEDS=50 scripts/test -k simul"""

import os
import random
import re
import time
from contextlib import suppress

import psutil
import pytest

from indexer.models import Block, Chain, Token
from tests.support.databases import contents
from tests.support.nodes import misbehave
from tests.support.processes import XCHAIN, backfill_all, command, eventually


def assert_no_crash(process):
    """Python's own process helpers may complain of a kill; a traceback through the product is a fault."""
    assert not re.search(r'File ".*/(indexer|xchain/core|explorer_api)/', process.output), process.output


def kill_a_worker(process):
    with suppress(psutil.NoSuchProcess):
        for worker in [worker for child in psutil.Process(process.pid).children() for worker in child.children()][:1]:
            worker.kill()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATION_SEEDS", 1))))
def test_any_history_ends_with_the_rows_of_a_clean_index(database, new_database, new_node, spawn, seed):
    dice, node = random.Random(seed), new_node(500, seed)
    misbehave(node, random.Random(seed))
    modes = {"run": ["--port", 0], "backfill": []}

    def start(mode):
        return spawn(*XCHAIN, mode, "--rpc", node.url, "--workers", 2, *modes[mode], env=database.env)

    for _ in range(6):
        asked = len(node.requests)
        running = [start(mode) for mode in dice.choices(list(modes), k=dice.choice((1, 1, 2)))]
        for _ in range(dice.randint(1, 5)):
            asked += dice.randint(5, 40)
            eventually(lambda: len(node.requests) > asked or all(p.poll() is not None for p in running))
            depth = dice.choice((0, 1, 1, 3, 20))
            node.reorg(depth, dice.choice((max(1, depth - 2), depth + 1, depth + 80)))
            if dice.random() < 0.2:
                kill_a_worker(running[0])
        time.sleep(dice.random() / 20)
        for process in running:
            assert_no_crash(process)
            process.kill()
            process.finish()
        command("verify", "--skip-senders")  # whatever the moment, only whole and linked blocks

    last = start("run")
    node.reorg(2, 3)

    def caught_up():
        assert last.poll() is None
        head = Block.objects.filter(number=node.chain.head, hash=bytes.fromhex(node.hashes()[-1][2:]))
        progress, whole = Chain.objects.get().progress(), [range(node.chain.head + 1)]
        done = all(
            progress[stage] == whole for stage in ("core", "topics", "tokens", "balances", "statistics", "traces")
        )
        return done and head.exists() and not Token.objects.filter(read_at=None).exists()

    eventually(caught_up)
    assert_no_crash(last)
    last.kill()
    assert not Chain.objects.get().parked.exists()
    survived = contents()
    node.behave()
    new_database()
    backfill_all(node)
    assert survived == contents()
