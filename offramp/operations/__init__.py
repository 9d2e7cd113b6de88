"""Planning and starting operations, for which a cluster and its Temporal are both needed."""
