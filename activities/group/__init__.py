"""Activities that act on a NodeGroup."""
