"""What MaintenancePolicies and NodeRequests ask for, and what their statuses say."""
