"""Reading configuration and manifests as people save them."""
