"""Access to JSON-RPC nodes."""
