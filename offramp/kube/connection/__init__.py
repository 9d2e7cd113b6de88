"""Reading a kubeconfig, and connecting to the API server that it names."""
