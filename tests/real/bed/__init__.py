"""A real kubeadm cluster on one Linux host, in namespaces. See docs/development/real-bed.md."""
