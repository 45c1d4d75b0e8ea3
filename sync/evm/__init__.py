"""The EVM index as a dataset. Its replica is an indexer whose node is a set of sync servers."""
