"""The algorithms that train a policy, behind one interface."""
