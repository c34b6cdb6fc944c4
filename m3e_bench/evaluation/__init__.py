"""What `m3e evaluate` adds to the runner: cases and methods from flags, its files, and its summary."""
