"""The solver protocol, the sample counter and the result."""
