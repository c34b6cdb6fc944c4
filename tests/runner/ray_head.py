"""A Ray cluster on loopback that prints its address, and lives until its standard input closes."""

import sys

import ray
from ray._private.node import Node

# Even with the dashboard and usage statistics off, that process asks cloud metadata services where it is.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *arguments, **options: None

context = ray.init(
    address="local",
    num_cpus=2,
    include_dashboard=False,
    object_store_memory=80 * 2**20,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
