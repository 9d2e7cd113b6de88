"""The provider type manual."""
