"""The workflows alone, on Temporal's test environment with faked activities."""
