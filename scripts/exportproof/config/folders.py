"""What a folder of ready-made ports says about itself: its graphs, tokenizer and meta.json."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from exportproof.config.generation import generates
from exportproof.config.problems import ConfigError
from exportproof.config.schema import ArtifactConfig, ModelConfig
from exportproof.exporting.folders import ports_among
from exportproof.exporting.specs import TOKENIZER_FILES, TOKENIZER_SETTINGS
from exportproof.registry import FORMATS, format_of

# A file named <graph>_<suffix> is that graph at a lower precision.
VARIANTS = {"quant": "int8", "quantized": "int8", "int8": "int8", "fp16": "fp16"}
GENERATING_VARIANTS = VARIANTS | {"uint8": "int8", "q4": "int4", "q4f16": "int4", "int4": "int4"}


def artifacts_in(key: str, folder: Path, model: ModelConfig) -> dict[str, ArtifactConfig]:
    """An artifact for every graph in a folder. A variant is compared with its plain sibling."""
    listed = sorted(folder.iterdir()) if folder.is_dir() else []
    graphs = [path for path in listed if format_of(path.name) and not path.name.startswith(".")]
    if generates(model.task):
        graphs = [folder / name for name in ports_among([path.name for path in graphs])]
        if not graphs and (inside := [folder / n for n in FORMATS if (folder / n).is_dir()]):
            return artifacts_in(key, inside[0], model)
        if not graphs and folder.is_dir():
            return {"port": ArtifactConfig(path=str(folder))}
    if not graphs:
        raise ConfigError(
            key, f"is {folder}, which is no folder with .onnx or Core ML files in it."
        )
    stems = [path.stem for path in graphs]
    names = {
        path: re.sub(
            r"[^A-Za-z0-9._-]+", "-", path.name if stems.count(path.stem) > 1 else path.stem
        ).lstrip("._-")
        for path in graphs
    }
    if "" in names.values() or len(set(names.values())) < len(names):
        raise ConfigError(key, "holds files whose names cannot be told apart. List them by name.")
    entries, variants = {}, GENERATING_VARIANTS if generates(model.task) else VARIANTS
    for path, name in names.items():
        base, _, suffix = path.stem.rpartition("_")
        precision = variants.get(suffix.lower()) if base else None
        sibling = names.get(path.with_stem(base)) if precision else None
        reference = sibling if model.source is None and model.reference is None else None
        entries[name] = ArtifactConfig(path=str(path), precision=precision, reference=reference)
    return entries


def tokenizer_files(place: Path) -> tuple[Path, ...]:
    if place.is_file():
        return (place,) if place.name == "tokenizer.json" else ()
    if not any((place / name).is_file() for name in TOKENIZER_FILES):
        return ()
    names = (*TOKENIZER_FILES, *TOKENIZER_SETTINGS)
    return tuple(place / name for name in names if (place / name).is_file())


def read_meta(key: str, files: Iterable[Path | None]) -> dict[str, float]:
    """The numbers in the meta.json beside some graphs, less those on which two files disagree."""
    seen: dict[str, set[float]] = {}
    for meta in sorted({file.parent / "meta.json" for file in files if file}):
        if meta.is_file():
            try:
                content = json.loads(meta.read_bytes())
            except (ValueError, RecursionError) as error:
                raise ConfigError(key, f"has {meta}, which is not valid JSON: {error}.") from None
            for name, value in content.items() if isinstance(content, dict) else ():
                if type(value) is int or (type(value) is float and math.isfinite(value)):
                    seen.setdefault(name, set()).add(value)
    return {name: values.pop() for name, values in seen.items() if len(values) == 1}
