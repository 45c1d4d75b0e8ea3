"""Replication: the server, the client, and the datasets that they work through."""
