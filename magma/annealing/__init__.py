"""Simulated annealing over queues: the walk, its moves, and the solver `anneal`."""
