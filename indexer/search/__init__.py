"""The search engine at SEARCH_URL: its requests, and the documents that it holds."""
