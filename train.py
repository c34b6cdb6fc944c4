"""Train a policy: the same as `m3e train`."""

import sys

from m3e_bench.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
