"""What Offramp runs on a host as root, whichever way it reaches the host."""
