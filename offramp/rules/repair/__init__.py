"""Which unhealthy Nodes a group repairs, and how."""
