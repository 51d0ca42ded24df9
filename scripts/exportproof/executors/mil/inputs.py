"""Holds a call's inputs to the names, types and shapes that the model declares."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from coremltools.converters.mil.mil import Function, types
from coremltools.converters.mil.mil.types.symbolic import is_symbolic

from exportproof.arrays import Array, Arrays
from exportproof.errors import ExportproofError
from exportproof.executors.mil.plan import refuse
from exportproof.formats.coreml.shapes import INPUT_KINDS, feature_input
from exportproof.signature import Axis, Input, Signature


@dataclass(frozen=True)
class Interface:
    signature: Signature
    defaults: dict[str, Array] = field(default_factory=dict)  # for optional inputs

    @classmethod
    def of_function(cls, function: Function) -> "Interface":
        """The inputs of a program in memory, where any size fits a symbolic axis."""
        return cls(
            tuple(
                Input(
                    name,
                    np.dtype(types.nptype_from_builtin(var.dtype)).name,
                    tuple(Axis("") if is_symbolic(size) else int(size) for size in var.shape),
                )
                for name, var in function.inputs.items()
                if not types.is_state(var.sym_type)
            )
        )

    @classmethod
    def of_description(cls, description: Any) -> "Interface":
        refuse(
            f"{kind.removesuffix('Type')} {role}s ({feature.name})"
            for role in ("input", "output")
            for feature in getattr(description, role)
            if (kind := feature.type.WhichOneof("Type")) != "multiArrayType"
            and not (role == "input" and kind in INPUT_KINDS)
        )
        signature, defaults = [], {}
        for feature in description.input:
            array = feature.type.multiArrayType
            signature.append(feature_input(feature))
            if feature.type.isOptional and not signature[-1].image:
                kind = array.WhichOneof("defaultOptionalValue")
                value = getattr(array, kind) if kind else 0
                defaults[feature.name] = np.full(array.shape, value, signature[-1].dtype)
        return cls(tuple(signature), defaults)

    def admit(self, inputs: Arrays) -> dict[str, Array]:
        """The inputs with their defaults, or an error that names each one Core ML would refuse."""
        given = self.defaults | {name: np.asarray(array) for name, array in inputs.items()}
        names = [declared.name for declared in self.signature]
        problems = [
            f"it has no input {name} (it takes {', '.join(names)})"
            for name in given
            if name not in names
        ]
        for declared in self.signature:
            array = given.get(declared.name)
            if array is None:
                problems.append(f"input {declared.name} is missing")
            elif array.dtype.name != declared.dtype:
                problems.append(f"input {declared.name} is {array.dtype}, not {declared.dtype}")
            elif not declared.takes(array.shape):
                problems.append(
                    f"input {declared.name} has the shape {list(array.shape)}, "
                    f"not {_shapes(declared)}"
                )
        if problems:
            raise ExportproofError(f"The Core ML model refuses this call: {'; '.join(problems)}.")
        return given


def _shapes(declared: Input) -> str:
    if declared.choices:
        return " or ".join(str(list(choice)) for choice in declared.choices)
    sizes = (
        f"{size.low}..{size.high or ''}" if isinstance(size, Axis) else str(size)
        for size in declared.shape or ()
    )
    return f"[{', '.join(sizes)}]"
