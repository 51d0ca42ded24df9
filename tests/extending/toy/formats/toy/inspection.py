"""What a toy file says about itself."""

import json
from collections import Counter
from pathlib import Path

from exportproof.errors import ExportproofError
from exportproof.formats.findings import unused_inputs
from exportproof.records.artifacts import Inspection
from exportproof.signature import Axis, Input


def inspect(path: Path) -> Inspection:
    try:
        program = json.loads(path.read_text())
    except (OSError, ValueError):
        raise ExportproofError(f"{path.name} is not a toy file. Export it again.") from None
    inputs = tuple(
        Input(i["name"], i["dtype"], tuple(n if type(n) is int else Axis(**n) for n in i["shape"]))
        for i in program["inputs"]
    )
    uses = json.dumps([program["calls"], program["outputs"]])
    idle = (i.name for number, i in enumerate(inputs) if json.dumps({"value": number}) not in uses)
    return Inspection(
        inputs,
        tuple(program["outputs"]),
        findings=tuple(unused_inputs(idle)),
        ops=dict(Counter(name.rpartition(".")[2] for name, _, _ in program["calls"])),
        precision=None if program["precision"] == "fp32" else program["precision"],
    )


def companions(path: Path) -> list[str]:
    return []
