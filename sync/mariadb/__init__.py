"""XChain's indexer and decoder databases on MariaDB, as datasets."""
