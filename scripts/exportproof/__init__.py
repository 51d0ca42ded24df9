"""Show that the ports of a PyTorch checkpoint give the same answers as their source.

The package is private, but for `check`, and `exportproof.tasks`, the protocol of a user's own task.
"""

import importlib
import os
from typing import Any

# These libraries read their opt-outs when they are first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def check(source: Any, port: Any, cases: Any = None, **model_keys: Any) -> Any:
    """Check ports against their source, with the workflow's own steps and gates.

    `source` is a torch module, a checkpoint's folder, a Hub id or "file.py:function". With None,
    a port's backends are compared with one another. `port` is a path, a callable or a list of
    them. `cases` is a path; or example inputs, as a tuple or a dict; or a list of those.
    `model_keys` are those of a model in a config, such as `task` and `gates`.

    The result has `passed` and `rows`, is true if it passed, and prints as a table.
    """
    # By name: every step's key covers what this file imports.
    calling = importlib.import_module("exportproof.checking.calling")
    return calling.check(source, port, cases, model_keys)
