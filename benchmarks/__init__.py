"""Offramp and its peers, timed on the lab. docs/performance.md has the method and the figures."""
