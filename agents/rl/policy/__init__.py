"""Using a policy: its networks, its checkpoints, and the solvers that play it. Ours need no torch."""
