"""Serves streams: polling, broadcast, snapshots and the transparency log."""
