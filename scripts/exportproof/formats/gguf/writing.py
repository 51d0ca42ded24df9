"""Write a module's weights as `model.gguf`."""

from pathlib import Path

import gguf
import numpy as np
import torch
from torch import Tensor, nn

from exportproof.arrays import Array
from exportproof.errors import ExportproofError
from exportproof.formats.findings import beyond_fp16
from exportproof.formats.gguf import xdecision
from exportproof.formats.gguf.weights import names_by_tensor, state_of

FILE = "model.gguf"
ARCHITECTURE = "exportproof"  # one that llama.cpp knows would promise its tensor names
FILE_TYPES = {"fp16": gguf.LlamaFileType.MOSTLY_F16, "q8_0": gguf.LlamaFileType.MOSTLY_Q8_0}
Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCK = gguf.GGML_QUANT_SIZES[Q8_0][0]
SIGNED = {torch.bool: torch.int8, torch.uint8: torch.int16}  # GGUF has no others


def write(module: nn.Module, precision: str, checkpoint: Path | None, folder: Path) -> Path:
    """Write the weights. A Laya checkpoint's settings and tokenizer go in too, as in xDecision."""
    texts = xdecision.texts_of(checkpoint)
    writer = gguf.GGUFWriter(folder / FILE, xdecision.ARCHITECTURE if texts else ARCHITECTURE)
    writer.add_file_type(FILE_TYPES[precision])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key, text in texts.items():
        writer.add_string(key, text)
    state = state_of(module)
    if not state:
        raise ExportproofError("The source has no weights, and a GGUF file holds nothing else.")
    for name, *_ in names_by_tensor(state):
        values, kind = _stored(name, state[name], precision)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / FILE


def _stored(
    name: str, tensor: Tensor, precision: str
) -> tuple[Array, gguf.GGMLQuantizationType | None]:
    if tensor.is_complex():
        raise ExportproofError(f"{name} is complex, which GGUF cannot hold.")
    values = tensor.to(SIGNED.get(tensor.dtype, tensor.dtype)).contiguous().numpy()
    # Biases and norms weigh little and matter much. A mask constant would overflow.
    if values.ndim < 2 or values.dtype.kind != "f" or not _fits_fp16(values):
        return values, None
    if precision == "q8_0" and values.size and values.shape[-1] % BLOCK == 0:
        return gguf.quantize(values, Q8_0), Q8_0
    return values.astype(np.float16), None


def _fits_fp16(values: Array) -> bool:
    return bool(np.isfinite(values).all()) and beyond_fp16(values) is None
