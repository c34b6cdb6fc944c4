"""Reading and writing text, tables, TOML, versioned documents and run folders."""
