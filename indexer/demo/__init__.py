"""A made-up chain behind a real JSON-RPC endpoint."""
