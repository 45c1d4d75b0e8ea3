"""Keeps a verified replica of a stream."""
