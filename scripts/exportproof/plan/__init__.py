"""The steps that a config takes, and what the key of each covers. It imports no ML library."""
