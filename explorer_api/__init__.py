"""The REST API over the index."""
