"""Locate a fault in a port, and search for an FP32 repair."""
