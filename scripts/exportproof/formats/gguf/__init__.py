"""GGUF: weights without a graph, under their state-dict names. They run in the source's code."""
