"""Activities that act on one node."""
