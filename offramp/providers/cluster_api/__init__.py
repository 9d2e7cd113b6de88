"""The provider type cluster-api."""
