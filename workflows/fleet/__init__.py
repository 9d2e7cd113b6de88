"""The workflow that takes one piece of work through many clusters."""
