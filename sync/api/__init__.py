"""The HTTP routes of the sync protocol."""
