"""`magma-plus`: strong first mappings, and guided annealing from the best of them."""
