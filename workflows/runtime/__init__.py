"""What every workflow shares: status, controls and waiting."""
