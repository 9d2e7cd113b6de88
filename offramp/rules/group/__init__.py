"""Decisions about a NodeGroup: which machines to add and which to remove."""
