"""Metrics, gates and probes: pure functions of arrays."""
