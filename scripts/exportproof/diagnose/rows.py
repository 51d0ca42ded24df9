"""The diagnosis of a row that fails or may be approximate: from its outputs, then its graph."""

import dataclasses
import tempfile
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from exportproof import parts
from exportproof.arrays import load_arrays
from exportproof.diagnose.episodes import in_words, replayed
from exportproof.diagnose.subject import Subject
from exportproof.diagnose.symptom import Symptom, examine
from exportproof.diagnose.tokens import WrongToken, at_token, where_to_look
from exportproof.diagnose.trace import Trace, Values
from exportproof.errors import describe
from exportproof.judge.gates import gates_for
from exportproof.judge.rows import RowFolders, held_precision
from exportproof.judge.samples import Judge
from exportproof.records import files
from exportproof.records.fixtures import OutputRule
from exportproof.records.runs import Run
from exportproof.records.verdicts import Diagnosis
from exportproof.registry import FORMATS
from exportproof.tasks.source import Source
from exportproof.workers.launcher import Launcher
from exportproof.workers.specs import BackendSpec


class FailingRow:
    def __init__(
        self,
        backend: BackendSpec,
        rules: Mapping[str, OutputRule],
        folders: RowFolders,
        source: Source,
        timeout: float,
        output_names: bool = True,
    ):
        self.folders, self.source, self.timeout = folders, source, timeout
        self.row = Launcher(backend, folders.fixture, folders.artifact, source.checkpoint)
        artifact = self.row.artifact
        if folders.artifact and artifact and artifact.file and artifact.baseline != "source":
            source.weights = folders.artifact / artifact.file  # as the reference had them
        self.run = files.read(folders.run / "run.json", Run)
        self.generates = bool(self.row.fixture.episode and self.row.fixture.episode.generates)
        gates = gates_for(self.row.port.precision, backend.options.dtype, {}, self.generates)
        gates = dataclasses.replace(gates, output_names=output_names)
        self.judge = Judge(self.row.fixture, gates, rules, source.task)
        self.held = held_precision(artifact, gates)

    def diagnosis(self, scratch: Path) -> Diagnosis:
        fixture = self.row.fixture
        if fixture.reference is None:
            return Diagnosis("There is no reference to compare the port's values with.")
        if self.judge.unless_ignored(fixture.output_problems):
            return Diagnosis("The reference does not repeat its own answer, so no layer is blamed.")
        seen = examine(self.judge, self.run, self.folders)
        symptom = seen.symptom
        if symptom is None or not symptom.beyond_default_gates:
            if seen.obstacle:
                return seen.obstacle
            is_fp32 = self.judge.gates.precision == "fp32"
            agrees = seen.is_plainly_exact if is_fp32 else symptom and symptom.is_fp32_rounding
            if symptom is None or agrees or self._fails_without_outputs():
                return self._agreement(symptom)
        if self.generates:
            found = self._traced(at_token(symptom), partial(self._wrong_token, symptom), scratch)
            text = found.explanation + where_to_look(symptom)
            # One call says nothing of the fidelity of all the rest.
            return dataclasses.replace(
                found, explanation=text, sample=symptom.sample.name, fidelity=None
            )
        if fixture.episode:
            return self._of_episode(symptom, fixture.episode.step, scratch)
        found = self._traced(symptom, lambda _: self._only_call(symptom), scratch)
        is_unsure = found.fidelity == "exact" and seen.is_partial
        return dataclasses.replace(found, fidelity=None) if is_unsure else found

    def _traced(
        self, symptom: Symptom, subject_in: Callable[[Path], Subject], scratch: Path
    ) -> Diagnosis:
        if reason := self._why_not_traced(symptom):
            return Diagnosis(f"{symptom}. {reason}", sample=symptom.sample.name)
        try:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                return self._from_inside(subject_in(Path(folder)), Values(Path(folder)))
        except Exception as error:  # the verdict stands without it
            traceback.print_exc()
            text = f"{symptom}. Its inner values could not be compared: {describe(error, 200)}"
            return Diagnosis(text, sample=symptom.sample.name)

    def _only_call(self, symptom: Symptom) -> Subject:
        file = self.row.inputs / symptom.sample.file
        inputs = {n: a for n, a in load_arrays(file).items() if n not in self.row.fixture.supplied}
        return Subject(self.row, file, partial(self.source.run, inputs), symptom)

    def _wrong_token(self, symptom: Symptom, folder: Path) -> Subject:
        from exportproof.diagnose.locating import GROSS, ROUNDING

        token = WrongToken(self.row, self.source, symptom, folder, self.timeout)
        return token.subject(GROSS * ROUNDING[self.judge.gates.precision])

    def _of_episode(self, symptom: Symptom, word: str, scratch: Path) -> Diagnosis:
        found, text = Diagnosis(""), in_words(symptom, word)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            artifact, place = self.folders.artifact, Path(folder)
            calls = artifact and replayed(
                self.row, self.source, symptom, artifact, place, self.timeout
            )
            if calls:
                single = FailingRow(self.row.backend, {}, calls, self.source, self.timeout)
                found = single.diagnosis(place)
        if found.sample:
            text += f" {found.explanation}"
        elif calls:
            text += " Given the source's own state, that call and the one before it are right."
        # A call or two say nothing of the fidelity of all the rest.
        return dataclasses.replace(
            found, explanation=text, sample=symptom.sample.name, fidelity=None
        )

    def _fails_without_outputs(self) -> bool:
        inspection = self.row.artifact.inspection if self.row.artifact else None
        sample = self.row.fixture.sample
        return (
            bool(self.row.fixture.problems)
            or any(f.severity != "warning" for f in (inspection.findings if inspection else ()))
            or bool(self.run.placement and self.run.placement.problems)
            or not all(sample(name).is_tokenised_as(ids) for name, ids in self.run.tokens.items())
        )

    def _agreement(self, symptom: Symptom | None) -> Diagnosis:
        error = f" (relative error {symptom.error:.2g} at most)" if symptom else ""
        return Diagnosis(
            f"The outputs agree with the reference to within rounding{error}, so no layer is at "
            "fault. The row's reasons say why it fails."
        )

    def _why_not_traced(self, symptom: Symptom) -> str | None:
        if symptom.swapped_with:
            return (
                f'The port has those values under the name "{symptom.swapped_with}", so no layer '
                "is at fault. Name the outputs in the order in which the model returns them."
            )
        if not self.row.runtime.tracer:
            return "This row runs no ONNX or Core ML graph, so its inner values cannot be seen."
        if self.row.fixture.reference in (None, "stored", "artifact", "lone"):
            return "The reference is not a source model, so there are no layers to compare with."
        return None

    def _from_inside(self, subject: Subject, values: Values) -> Diagnosis:
        from exportproof.diagnose.comparison import Comparison
        from exportproof.diagnose.replay import Replay

        tracer = parts.module(str(self.row.runtime.tracer))
        trace: Trace = tracer.trace(subject.row, subject.file, values, self.timeout)
        comparison = Comparison(Replay(self.source.module, subject.source), trace, subject.symptom)
        gates = gates_for(self.held, "float32", {}) if self.held else self.judge.gates
        found = comparison.diagnosis(gates.precision, trace.where)
        text = found.explanation
        if trace.stands_in and found.cause:
            text += f" This was found {trace.where}, as the row's runtime "
            text += "does not show inner values."
        return dataclasses.replace(found, explanation=text + self._advice(found))

    def _advice(self, found: Diagnosis) -> str:
        artifact = self.row.artifact
        if self.held:
            return f" The file holds {self.held} values, so write `precision: {self.held}`."
        if artifact is None or found.cause in (None, "different arithmetic"):
            return ""
        is_ours = not (artifact.foreign or artifact.repair)
        can_search = is_ours and FORMATS[artifact.format].searches(artifact.precision)
        # An overflow or underflow is FP16's, in which a quantised port computes too.
        if self.judge.gates.precision == "quantised" and found.cause == "lost precision":
            return f" Try a precision with more bits{', or keep_fp32: auto' * can_search}."
        if self.judge.gates.precision == "fp32" or artifact.repair:
            return ""
        if can_search:
            return " Try keep_fp32: auto."
        return " Keep that part in FP32." if found.node else ""
