"""Indexes EVM chains: node access, checking, ingest and reorgs."""
