"""The stages that follow the transformer in a sentence-transformers checkpoint, in torch."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from exportproof.errors import ExportproofError, describe
from exportproof.tasks.embedding_layout import HeadStage, Layout
from exportproof.tasks.embedding_pooling import pool


class SentenceHead(nn.Module):
    def __init__(self, layout: Layout, skipped: int):
        """Pooling and the later stages. A text's first `skipped` tokens are its prompt."""
        super().__init__()
        self.modes, self.width, self.skipped = layout.modes, layout.width, skipped
        self.stages = nn.Sequential(
            *(_dense(stage) if stage.kind == "Dense" else _Normalise() for stage in layout.stages)
        )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        vectors = self.stages(pool(torch, tokens, mask.to(tokens.dtype), self.modes, self.skipped))
        return vectors[:, : self.width] if self.width else vectors


class _Normalise(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


class _Dense(nn.Module):
    def __init__(self, stage: HeadStage):
        super().__init__()
        config = stage.settings
        # The config gives an import path. Only torch's own activations are taken from it.
        path = config.get("activation_function", "torch.nn.Tanh")
        if not path.startswith("torch."):
            raise ExportproofError(f"its activation {path} is not one of torch's.")
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, config.get("bias", True))
        self.activation = getattr(nn, path.rpartition(".")[2])()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        result = self.activation(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)


def _dense(stage: HeadStage) -> nn.Module:
    safe, pickled = stage.folder / "model.safetensors", stage.folder / "pytorch_model.bin"
    try:
        dense = _Dense(stage)
        saved = load_file(safe) if safe.is_file() else torch.load(pickled, "cpu", weights_only=True)
        dense.load_state_dict(
            {name.replace("activation_function.", "activation."): t for name, t in saved.items()}
        )
    except Exception as error:
        raise ExportproofError(
            f"The checkpoint's stage {stage.folder.name} cannot be loaded: {describe(error, 300)}"
        ) from error
    return dense
