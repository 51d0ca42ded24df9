"""The machine that a step runs on: its kind, which keys and folders use, and its facts."""
