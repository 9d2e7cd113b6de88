"""Decisions about an upgrade in place."""
