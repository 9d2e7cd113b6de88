"""Connecting to Temporal, starting the embedded server, and following operations."""
