"""Show that the ports of a PyTorch checkpoint give the same answers as their source.

The package is private, but for `exportproof.tasks`, the protocol of a user's own task.
"""

import os

# These libraries read their opt-outs when they are first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
