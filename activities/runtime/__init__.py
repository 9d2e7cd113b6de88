"""What every activity shares: its definition, its messages and its way of waiting."""
