"""Benchmarks, each beside its peer or floor. See docs/performance.md."""
