"""The types that everything else speaks: requests, status, records and configuration."""
