"""Run a module of this very copy of the package: `python run_module.py MODULE ARGUMENTS…`.

Setting PYTHONPATH would also expose whatever is installed beside the package. A backend with an
environment of its own must see its own runtime, and not ours.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    package = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != package]
    spec = importlib.util.spec_from_file_location("exportproof", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["exportproof"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["exportproof"])
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
