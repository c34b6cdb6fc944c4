"""`magma-plus` on plain groups: seeds from the bound's programs, and guided annealing."""
