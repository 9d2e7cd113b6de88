"""Decisions about one node: whether it may leave, and whether it has joined."""
