"""Built-in models, each generated from its published parameters."""
