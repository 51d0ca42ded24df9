"""The ways to see a graph's inner values. A runtime's registry entry names one of these modules.

Each has `trace(row: Launcher, file of inputs, values, timeout) -> Trace`.
"""
