"""A module from a function of the user's."""

from typing import TYPE_CHECKING

from exportproof.errors import ExportproofError
from exportproof.sources.chance import seed_everything
from exportproof.sources.specs import Code
from exportproof.sources.user_code import load_attribute, running

if TYPE_CHECKING:
    from torch import Tensor, nn

WEIGHTS = "model.safetensors"


def build(builder: Code) -> "nn.Module":
    from torch import nn

    function = load_attribute(builder.file, builder.name)
    seed_everything()
    with running(builder.file):
        module = function()
    if not isinstance(module, nn.Module):
        raise ExportproofError(
            f"{builder} returns {type(module).__name__}, and not a torch.nn.Module."
        )
    return module


def tensors_of(module: "nn.Module") -> dict[str, "Tensor"]:
    """Parameters and buffers by name, those that a state dict leaves out too."""
    named = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    return {name: tensor.detach() for name, tensor in named}
