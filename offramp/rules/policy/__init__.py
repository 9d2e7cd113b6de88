"""Whether a node may be disrupted now: windows, gates and approvals."""
