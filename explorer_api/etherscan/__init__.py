"""Etherscan's API, on the queries of the REST routes. Its clients match its wording, so the wording is its own."""
