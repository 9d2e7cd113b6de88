"""Reads a cluster's state for the rules to decide on. Nothing here writes to the cluster."""
