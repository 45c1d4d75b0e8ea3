import gc
import sys
from contextlib import ExitStack, closing

import hypothesis
import pytest

from indexer.demo.chain import DemoChain
from indexer.evm.traces import RECURSION_LIMIT
from tests.support import databases, processes, warm
from tests.support.anvil import Anvil
from tests.support.api import Api
from tests.support.nodes import ScriptedNode

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks its service")


def pytest_collection_finish():
    sys.setrecursionlimit(RECURSION_LIMIT)  # as the product does after importing web3
    gc.freeze()  # or every full collection walks all the libraries
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def _factory(tmp_path_factory):
    with databases.Factory(tmp_path_factory.mktemp("templates")) as factory:
        yield factory


@pytest.fixture
def new_database(_factory, tmp_path, django_db_blocker):
    """Makes a migrated (or empty) database of a kind, and points this process at it."""
    with django_db_blocker.unblock(), ExitStack() as made:
        yield lambda kind="sqlite", **options: made.enter_context(_factory.database(kind, tmp_path, **options))


@pytest.fixture(params=["sqlite", "postgresql"])
def kind(request):
    return request.param


@pytest.fixture
def database(kind, new_database):
    """Runs the test on both databases."""
    return new_database(kind)


@pytest.fixture
def sqlite(new_database):
    return new_database("sqlite")


@pytest.fixture
def new_node():
    with ExitStack() as nodes:

        def make(blocks=40, seed=1, chain_id=138, port=0):
            chain = DemoChain(seed, chain_id=chain_id)
            chain.mine(blocks)
            return nodes.enter_context(ScriptedNode(chain, port))

        yield make


@pytest.fixture
def node(new_node):
    """A demo chain of blocks 0 to 40."""
    return new_node()


@pytest.fixture
def api():
    return Api()


@pytest.fixture(scope="session")
def _warm():
    with closing(warm.Parent(processes.ROOT)) as parent:
        yield parent


@pytest.fixture
def spawn(tmp_path, request, _warm):
    """Starts a process, and ends it with the test."""

    def start(*command, env=None, **options):
        if command[:2] == processes.XCHAIN and not options and not request.node.get_closest_marker("cold"):
            return started.enter_context(processes.Forked(_warm, command, tmp_path, env))
        return started.enter_context(processes.Process(command, tmp_path, env, **options))

    with ExitStack() as started:
        yield start


@pytest.fixture
def mariadb():
    """Makes MariaDB databases, and drops them after the test."""
    from tests.support.mariadb import Maker

    with Maker() as maker:
        yield maker


@pytest.fixture
def network(mariadb, spawn, monkeypatch):
    from tests.support.network import Network

    with Network(mariadb, spawn, monkeypatch) as made:
        yield made


@pytest.fixture
def anvil(spawn):
    return Anvil(spawn)


@pytest.fixture
def no_collection():
    """For tests that reach the recursion limit, where Hypothesis's garbage-collection hook would fail."""
    gc.disable()
    yield
    gc.enable()
