"""Offramp takes Kubernetes nodes out of service safely. `offramp.client` is the Python API."""
