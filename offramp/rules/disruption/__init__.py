"""Whether a node may be disrupted now. Batches, groups and commands only propose nodes."""
