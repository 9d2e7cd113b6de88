"""Finding, or starting, the Temporal server that holds operations."""
