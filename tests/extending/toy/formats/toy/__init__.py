"""A toy format: the torch functions that a module called on its example, in order, as JSON."""
