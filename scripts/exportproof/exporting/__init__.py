"""Make an artifact from a source, or bring in one that was made elsewhere."""
