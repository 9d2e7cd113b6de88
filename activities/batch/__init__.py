"""Activities that act on a batch of maintenances."""
