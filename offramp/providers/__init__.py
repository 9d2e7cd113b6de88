"""Hooks, and the providers that create and destroy machines."""
