"""Access to etcd by gRPC, by etcdctl, or through the Kubernetes distribution."""

import os

# gRPC reads these once, on import. Without them it logs every failed handshake to the terminal,
# and its fork handlers stall when a hook is started during a call.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
