"""Clusters whose control plane a cloud runs."""
