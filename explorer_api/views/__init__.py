"""The REST routes of one chain."""
