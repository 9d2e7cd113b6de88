"""kubeadm on the bed's machines, installed by apt."""
