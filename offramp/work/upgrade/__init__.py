"""Upgrading a node in place."""
