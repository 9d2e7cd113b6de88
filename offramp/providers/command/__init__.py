"""The provider type command."""
