"""Run a script on a new loopback Ray cluster, whose address becomes the script's argument.

python tests/examples/on_local_ray.py examples/rl/rllib_ppo.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HEAD = Path(__file__).resolve().parents[1] / "runner" / "ray_head.py"


def run_on_local_ray(script):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:  # for Ray's token and RLlib's logs
        # With multi-node clusters on, Ray finds its own address by the route to a public DNS server.
        settings = {"HOME": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        options = {"env": os.environ | settings, "text": True}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, HEAD, home], **pipes, **options) as head:
            address = head.stdout.readline().strip()
            if not address.startswith("127.0.0.1:"):
                sys.exit(f"the Ray cluster did not start on loopback: {address!r}")
            return subprocess.run([sys.executable, script, address], timeout=900, **options).returncode


if __name__ == "__main__":
    sys.exit(run_on_local_ray(sys.argv[1]))
