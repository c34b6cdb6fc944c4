"""Reinforcement learning: the policy, its trainers and its checkpoints. Only training needs torch."""
