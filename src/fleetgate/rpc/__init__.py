"""The gRPC transport: stubs, codecs, channels, and both ends of each service."""

import os

# Read by gRPC as it loads. We never fork without exec, and we report failed calls ourselves.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
