"""What the tasks on plain arrays share: a case is a file of them, or a seed to draw them."""

import numpy as np

from exportproof.cases.case import Case
from exportproof.cases.tensors import read_tensors
from exportproof.errors import ExportproofError, no_effect
from exportproof.tasks.protocol import Encoded, Task
from exportproof.tasks.seeded import SEEDED_CASES, Sizes


class ArrayTask(Task):
    def cases(self) -> list[Case]:
        return list(SEEDED_CASES)

    def calls(self, case: Case, length: int | None, sizes: Sizes) -> list[Encoded]:
        if case.tensors is not None:
            self._ignore(length or sizes.length, "arrays are run in the shapes that they have")
        return super().calls(case, length, sizes)

    def _ignore(self, length: int | None, reason: str) -> None:
        if length and (warning := no_effect("length", reason)) not in self.warnings:
            self.warnings.append(warning)

    def encode(self, case: Case, length: int | None) -> Encoded:
        if case.tensors is not None:
            arrays = read_tensors(case.tensors, self.first_input)
            # numpy's default is FP64, and the reference is FP32.
            fp32 = {n: a.astype(np.float32) for n, a in arrays.items() if a.dtype.kind == "f"}
            return Encoded({**arrays, **fp32}, is_whole_batch=True)
        if case.origin:
            raise ExportproofError(
                f"{case.origin} is no .npz file, and this model's task takes only arrays. If it "
                "was inferred, name the right `task`."
            )
        return self.seeded(Sizes(length=length), case.fields["seed"])
