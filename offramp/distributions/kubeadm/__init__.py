"""kubeadm, and Kubespray, which is built on it."""
