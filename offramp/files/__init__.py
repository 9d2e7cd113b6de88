"""Reading configuration files and manifests."""
