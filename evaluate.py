"""Compare solvers and trained policies: the same as `m3e evaluate`."""

import sys

from m3e_bench.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
