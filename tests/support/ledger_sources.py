"""Several sync servers of one made-up chain, whose lookup ids differ."""

from tests.support.ledger_model import Indexer


def changing(table, column, above=0, value="666"):
    """A lie about the rows of actions above a number."""

    def lie(tables):
        for row in tables.get(table, ()):
            if row["action_index"] > above:
                row[column] = value

    return lie


class Sources:
    def __init__(self, network, chain, count):
        self.indexers = [Indexer(network.database(), offset=100 * at).show(chain) for at in range(count)]
        self.servers = [network.server(indexer.database, wait=False) for indexer in self.indexers]
        for server in self.servers:
            server.ready()

    def show(self, chain, *which):
        for at in which or range(len(self.indexers)):
            self.indexers[at].show(chain)


def actions(chain):
    return len(chain.blocks[-1].tables["actions"])
