"""The optimum of a small instance."""
