"""The provider type ssh."""
