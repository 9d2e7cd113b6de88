"""etcd, by every way there is to reach it."""

import os

# gRPC reads these once, on import. It would log every failed handshake to our terminal, and
# its fork handlers stall when a hook is started during a call.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
