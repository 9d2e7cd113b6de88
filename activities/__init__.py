"""One retryable, idempotent effect each."""
