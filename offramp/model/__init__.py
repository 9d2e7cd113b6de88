"""The types that all layers share: requests, status, stored records and configuration."""
