"""The explorer's pages. They render the answers of the REST routes, and have no queries of their own but for names."""
