"""k0s on the bed's machines."""
