"""Metrics and alerts. Both are read from the database, so any process can give those of all."""
