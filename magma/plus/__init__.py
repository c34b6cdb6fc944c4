"""`magma-plus`, the strongest search, on groups and on requests."""
