"""Read-only looks at a cluster, gathered for the rules to judge."""
