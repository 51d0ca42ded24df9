"""What the user asked for: the config, checked and resolved. It imports no ML library."""
