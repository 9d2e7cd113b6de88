"""Offramp beside kured and beside scripts, on the real bed's five kubeadm machines."""
