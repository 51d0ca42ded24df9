"""Core ML packages and compiled models."""

import logging

# Off a Mac, importing coremltools logs a warning for each part of the runtime that is absent.
logging.getLogger("coremltools").setLevel(logging.ERROR)
