"""Blocks as typed records, and the functions that decode and check them. No ORM, no network."""
