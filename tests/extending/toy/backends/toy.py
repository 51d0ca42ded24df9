"""A toy runtime: it makes a toy file's calls again, in the type that `arithmetic` names."""

import json
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import torch

from exportproof.backends.protocol import Session
from exportproof.records.runs import BackendOptions, Placement, Port
from exportproof.sources.calling import to_arrays, to_tensors


class ToySession(Session):
    def __init__(self, program, dtype):
        self.program, self.dtype, self.computed_in = program, dtype, set()

    def bind(self, inputs):
        tensors = to_tensors(inputs, self.dtype)
        return partial(self.replay, [tensors[i["name"]] for i in self.program["inputs"]])

    def replay(self, inputs):
        values = list(inputs)

        def decode(part):
            if isinstance(part, list):
                return tuple(map(decode, part))
            if not isinstance(part, dict):
                return ... if part == "..." else part
            if "value" in part:
                return values[part["value"]]
            return torch.tensor(part["weight"], dtype=self.dtype)

        for name, args, named in self.program["calls"]:
            keywords = {key: decode(part) for key, part in named.items()}
            values.append(resolve_name(name)(*decode(args), **keywords))
        return {name: decode(part) for name, part in self.program["outputs"].items()}

    def read(self, result):
        reals = {name: t for name, t in result.items() if t.is_floating_point()}
        self.computed_in |= {str(t.dtype) for t in reals.values()}
        return to_arrays(result | {name: t.float() for name, t in reals.items()})

    def placement(self):
        return Placement("CPU", "measured", details={"types": ", ".join(sorted(self.computed_in))})


def load(port: Port, options: BackendOptions) -> Session:
    torch.set_num_threads(options.threads)
    program = json.loads(Path(port.path).read_text())
    return ToySession(program, getattr(torch, options["arithmetic"]))
