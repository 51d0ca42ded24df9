"""One package per file format: export, compress, make canonical, inspect."""
