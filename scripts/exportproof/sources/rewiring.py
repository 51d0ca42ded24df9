"""A module under another forward(), for exporters."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn


class Rewired(nn.Module):
    """Calls `call(module, inputs)`.

    It adopts the module's parts, and not the module, so that their dotted paths stay the
    source's own: `keep_fp32` selects by them, and a diagnosis names them.
    """

    def __init__(
        self, module: nn.Module, call: Callable[[nn.Module, Mapping[str, Tensor]], object]
    ):
        super().__init__()
        self._modules = module._modules
        self._parameters = module._parameters
        self._buffers = module._buffers
        self._call = lambda inputs: call(module, inputs)
        self.training = module.training

    def forward(self, **inputs: Tensor) -> object:
        return self._call(inputs)
