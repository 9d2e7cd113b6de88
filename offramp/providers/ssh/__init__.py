"""The provider type ssh-kubeadm."""
