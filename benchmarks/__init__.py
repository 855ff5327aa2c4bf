"""Measurements through the real host, and the rival methods. See docs/benchmarks.md."""
