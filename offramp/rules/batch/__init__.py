"""Decisions about a batch of maintenances."""
