"""Make format-N.tar.gz, the frozen results that every later version must read.

    python -m tests.evidence.freeze

Run it on Linux, once for each new format. An existing file is never replaced: that would defeat
its purpose.
"""

import sys
import tempfile
from pathlib import Path

from exportproof.cli import main
from exportproof.records.summary import FORMAT
from tests.project import Project
from tests.report import examples
from tests.tasks import tiny as checkpoints
from tests.workflow import tiny


def freeze(target):
    with tempfile.TemporaryDirectory() as folder:
        project = tiny.write_project(Project(Path(folder)))
        checkpoints.distilbert(project.folder / "distilbert")
        project.write(
            "texts.csv", "text,label\nthe film is not bad,POSITIVE\nit is dull!,NEGATIVE\n"
        )
        checkpoints.wav2vec2(project.folder / "wav2vec2")
        project.write("worded.py", examples.TASK)
        onnx = {"format": "onnx"}
        strict = {"gates": {"atol": 1e-5, "rtol": 1e-5}, "required": False}
        sentiment = {
            "source": "distilbert",
            "cases": "texts.csv",
            "length": 16,
            "pipelines": {"batch": {"steps": 4}},
            "artifacts": {
                "onnx": onnx,
                "coreml-fp16": {"format": "coreml", "precision": "fp16", **strict},
            },
        }
        broken = tiny.write_port(project, "broken", "raise ValueError('It is broken.')")
        ports = {"sound": {"python": "port.py:load"}, "broken": broken | {"required": False}}
        project.configure(
            {
                "sentiment": sentiment,
                "asr": {"source": "wav2vec2", "length": 3200, "artifacts": {"onnx": onnx}},
                "worded": tiny.SOURCE | {"task": "worded.py:Worded", "artifacts": ports},
            },
            backends=["onnxruntime", "coreml", "coreml-emulated"],
            benchmark={"rounds": 2, "runs": 5},
        )
        for label in ("one", "two"):
            with examples.host(label):
                project.snakemake()
        return main(["bundle", str(project.results), "-o", str(target)])


if __name__ == "__main__":
    path = Path(__file__).with_name(f"format-{FORMAT}.tar.gz")
    sys.exit(f"{path} is frozen already." if path.exists() else freeze(path))
