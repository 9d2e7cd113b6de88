"""The provider type pod."""
