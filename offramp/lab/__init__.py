"""A disposable real control plane on loopback. Only its kubelets are simulated."""
