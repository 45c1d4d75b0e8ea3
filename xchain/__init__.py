"""Wiring: the command line, the web server and its routes."""
