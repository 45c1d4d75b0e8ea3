"""What the tests of XChain's replication share."""

import pytest

from tests.support.recorded_server import KINDS, STAGES, RecordedServer


@pytest.fixture
def old(network):
    return lambda stage, kind="indexer": network.enter_context(RecordedServer(kind, STAGES[stage]))


@pytest.fixture
def final(network):
    """The last stage, with the recorded log."""
    return {kind: network.database().stage(kind, STAGES[4], without=()) for kind in KINDS}
