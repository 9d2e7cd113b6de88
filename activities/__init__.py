"""Temporal activities. Each has one idempotent effect, so it is safe to retry."""
