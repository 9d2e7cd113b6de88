"""Activities that only a maintenance has."""
