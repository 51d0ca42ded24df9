"""Where the workflow's own files are, in a clone and in an installed package."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
WORKFLOW = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parent.parent
DEFAULT_CONFIG = WORKFLOW / "config" / "config.yaml"
SAMPLES = WORKFLOW / "config" / "samples"
LAUNCHER = PACKAGE / "run_module.py"
