"""The stages that follow the transformer in a sentence-transformers checkpoint, in torch."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from exportproof.errors import ExportproofError, describe
from exportproof.sources.inference import module_kind, modules_of
from exportproof.sources.pretrained import read_settings
from exportproof.tasks.embedding_pooling import pool


class SentenceHead(nn.Module):
    def __init__(self, folder: Path, modes: Sequence[str]):
        super().__init__()
        self.modes = modes
        self.stages = nn.Sequential()
        for module in modules_of(folder):
            kind = module_kind(module)
            if kind == "Dense":
                self.stages.append(_dense(folder, module["path"]))
            elif kind == "Normalize":
                self.stages.append(_Normalise())
            elif kind not in ("Transformer", "Pooling"):
                raise ExportproofError(
                    f"The checkpoint's modules.json has a {kind} stage, which `embedding` does not "
                    "cover. Use `task: tensors` for its transformer, or a task of your own."
                )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.stages(pool(torch, tokens, mask.to(tokens.dtype), self.modes))


class _Normalise(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


def _dense(folder: Path, path: str) -> nn.Module:
    config = read_settings(folder, f"{path}/config.json", dict)
    safe, pickled = folder / path / "model.safetensors", folder / path / "pytorch_model.bin"
    try:
        # The config gives an import path. Only torch's own activations are taken from it.
        activation = getattr(nn, config["activation_function"].rpartition(".")[2])()
        linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
        dense = nn.Sequential(OrderedDict(linear=linear, activation=activation))
        dense.load_state_dict(
            load_file(safe) if safe.is_file() else torch.load(pickled, "cpu", weights_only=True)
        )
    except Exception as error:
        raise ExportproofError(
            f"The checkpoint's stage {path} cannot be loaded: {describe(error, 300)}"
        ) from error
    return dense
