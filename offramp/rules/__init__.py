"""Decisions without I/O. A dry run and a real run use the same rules."""
