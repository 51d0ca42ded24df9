"""Drivers: each turns one sample into calls of an artifact's graphs, and those into one result.

That is an episode. A driver is a dataclass of what JSON can hold, in a module of this package that
has its name. It needs only numpy, as it runs in the backend's process.
"""
