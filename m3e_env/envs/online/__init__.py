"""`M3EOnline-v0`: requests arrive, and each step starts one job or waits."""
