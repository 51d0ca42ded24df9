"""A Hub id, a folder or a function, as a torch module."""
