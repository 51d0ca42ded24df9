import shutil

import numpy as np

from exportproof.config.spelling import read_config
from exportproof.sources.specs import Code
from tests.project import ROOT
from tests.tasks import tiny
from tests.tasks.direct import Trial, source_of

EXAMPLES = ROOT / "config" / "examples"
TAGS = ["O", "B-LOC", "I-LOC", "B-MISC"]


def tagger(folder):
    return tiny.bert(folder, "BertForTokenClassification", id2label=dict(enumerate(TAGS)))


def test_worked_example_passes_on_a_small_tagger(project):
    tagger(project.folder / "tagger")
    shutil.copy(EXAMPLES / "entities.py", project.folder)
    model = read_config(EXAMPLES / "own-task.yaml")["models"]["entities"]
    del model["revision"]
    project.configure({"ner": model | {"source": "tagger"}}, backends=["onnxruntime"])
    row = project.compute().row("ner/onnx-dynamic/onnxruntime")
    assert (row["verdict"], row["metrics"]["entities_equal"]) == ("pass", 1)


def test_worked_example_reads_entities_and_fails_a_port_with_others(tmp_path):
    (tmp_path / "cases.txt").write_text("the film is not it\n")
    task = Code(EXAMPLES / "entities.py", "Entities")
    source = source_of(tagger(tmp_path / "tagger"), task, options={"ignore": ["MISC"]})
    trial = Trial(source, cases=tmp_path / "cases.txt")

    def port(outputs, inputs):
        tags = np.resize([1, 1, 2, 3, 0, 1, 2], inputs["input_ids"].shape)
        return {"logits": np.eye(len(TAGS))[tags]}

    problems, _ = trial.judge(port)
    assert trial.results["case-1"].answer.port == "LOC the film; LOC it"
    assert any(problem.startswith("the entities are") for problem in problems)


def test_own_cases_are_used_with_a_function_as_the_source(project):
    project.write(
        "own.py",
        """
        import numpy as np
        import torch
        from exportproof.tasks import Answer, Case, Encoded, Task

        def build():
            return torch.nn.Softplus()

        def port(checkpoint):
            return lambda inputs: {"output": np.logaddexp(0, inputs["input"])}

        class Sum(Task):
            def cases(self):
                return [Case("digits", text="1 2 3")]

            def encode(self, case, length):
                return Encoded({"input": np.array([case.text.split()], np.float32)})

            def compare(self, pair):
                return Answer("", "", metrics={"max_sum": float(pair.inputs["input"].sum())})

            def summarise(self, answers):
                return super().summarise(answers)[0], ["The sum is too large."]
        """,
    )
    artifacts = {"port": {"python": "own.py:port"}}
    model = {"source": "own.py:build", "task": "own.py:Sum", "artifacts": artifacts}
    project.configure({"m": model}, backends=["onnxruntime"])
    row = project.compute().row("m/port/python")
    assert (row["verdict"], row["reasons"]) == ("fail", ["The sum is too large."])
    assert row["metrics"]["max_sum"] == 6
