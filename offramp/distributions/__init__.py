"""What differs between the ways to install Kubernetes, with a folder for each."""
