"""The libraries that open files in compiled code, out of an audit hook's sight."""

import functools
import mmap
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Opened = Iterator[tuple[object, int]]  # a path, and flags as `os.open` takes them
Paths = Callable[[Sequence[Any], Mapping[str, Any]], Opened]

# A tensor's `external_data` entry as protobuf writes it, up to the length of its value. A search
# for that spares the port's environment the onnx package, and a second copy of the model.
LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
DATA_FOLDER = "session.model_external_initializers_file_folder_path"
H5_FLAGS = {"r": os.O_RDONLY, "r+": os.O_RDWR, "a": os.O_RDWR | os.O_CREAT}


def _argument(arguments: Sequence[Any], keywords: Mapping[str, Any], at: int, *names: str) -> Any:
    return next(
        iter([*arguments[at : at + 1], *(keywords[n] for n in names if n in keywords)]), None
    )


def _first(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Opened:
    yield _argument(arguments, keywords, 0, "f", "file", "filename"), os.O_RDONLY


def _h5(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Opened:
    mode = _argument(arguments, keywords, 1, "mode") or "r"
    yield _argument(arguments, keywords, 0, "name"), H5_FLAGS.get(mode, os.O_WRONLY | os.O_TRUNC)


def _onnx(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Opened:
    model, folder = _argument(arguments, keywords, 0, "path_or_bytes"), Path()
    if isinstance(model, bytes):
        with suppress(AttributeError, RuntimeError):  # there are no options, or not this one
            options = _argument(arguments, keywords, 1, "sess_options")
            folder = Path(options.get_session_config_entry(DATA_FOLDER))
        names = _external_data(model)
    else:
        yield model, os.O_RDONLY
        folder = Path(model).parent
        with Path(model).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as m:
            names = _external_data(m)
    yield from ((folder / name, os.O_RDONLY) for name in names)


def _external_data(model: bytes | mmap.mmap) -> set[str]:
    names = set()
    for found in LOCATION.finditer(model):
        length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(found[1]))
        names.add(os.fsdecode(model[found.end() : found.end() + length]))
    return names


READERS: tuple[tuple[str, str, Paths], ...] = (
    ("safetensors", "safe_open", _first),
    ("safetensors.mlx", "safe_open", _first),
    ("safetensors.numpy", "safe_open", _first),
    ("safetensors.torch", "safe_open", _first),
    ("mlx.core", "load", _first),
    ("torch.jit", "load", _first),
    ("onnxruntime", "InferenceSession.__init__", _onnx),
    ("h5py", "File.__init__", _h5),
)


def patch(tell: Callable[[Callable[[], Opened]], None]) -> None:
    """Have each reader `tell` what it is about to open, from the moment that it is imported."""
    import wrapt

    def spy(paths: Paths, reader: Callable[..., Any], _: object, arguments: Any, named: Any) -> Any:
        tell(lambda: paths(arguments, named))
        return reader(*arguments, **named)

    for module, name, paths in READERS:
        wrapper = functools.partial(spy, paths)
        hook = functools.partial(wrapt.wrap_function_wrapper, name=name, wrapper=wrapper)
        wrapt.register_post_import_hook(hook, module)
