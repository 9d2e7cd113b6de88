"""The controllers of MaintenancePolicies and NodeRequests."""
