"""An export of our own: from the source and its first case to a file for each graph."""

import functools
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil

from exportproof import parts, registry
from exportproof.arrays import Arrays
from exportproof.drivers.protocol import calls_made
from exportproof.errors import ExportproofError, describe
from exportproof.exporting.describing import artifact_of
from exportproof.exporting.specs import TOKENIZER_FILES, TOKENIZER_SETTINGS, Conversion, ExportSpec
from exportproof.fixtures.axes import dynamic_signature, signature_of
from exportproof.fixtures.building import cases_of
from exportproof.formats.protocol import Exportable
from exportproof.formats.selectors import across_graphs
from exportproof.parts import MAIN
from exportproof.records.artifacts import Artifact
from exportproof.signature import Signature
from exportproof.sources.calling import named_outputs, to_arrays, to_tensors
from exportproof.tasks.protocol import Generator
from exportproof.tasks.source import Source

GENERATION_SETTINGS = (
    "generation_config.json",
    "chat_template.jinja",
    "preprocessor_config.json",
    "processor_config.json",
)
COPIES_IN_MEMORY = 12  # of the weights: an allowance for an export and its fixture together


def convert(
    spec: ExportSpec, source: Source, folder: Path, forecast: Callable[[Signature], None]
) -> Artifact:
    """`forecast` is told early what inputs a lone graph should turn out to have."""
    assert spec.conversion is not None
    conversion, format, task = spec.conversion, registry.FORMATS[spec.format], source.task
    if not isinstance(task, Generator):
        models = exportables(source, conversion)
        if format.forecasts and list(models) == [MAIN] and _has_room_for_a_fixture(source):
            forecast(format.part("declaring").declared(models[MAIN]))
    elif format.cache == "own":
        path = format.part("export").from_checkpoint(task.checkpoint, conversion.options, folder)
        return Artifact(spec.format, spec.precision, path.name)
    else:
        example = task.encode(cases_of(conversion.inputs, task)[0], None).inputs
        length = conversion.inputs.length
        models = task.exportables(source.module, example, str(format.cache), length)
        _copy_settings(Path(str(task.checkpoint)), folder)
    return _exported(models, spec, source, folder)


def _has_room_for_a_fixture(source: Source) -> bool:
    size = sum(tensor.nbytes for tensor in (*source.module.parameters(), *source.module.buffers()))
    return COPIES_IN_MEMORY * size < psutil.virtual_memory().available


def _copy_settings(checkpoint: Path, folder: Path) -> None:
    """Other tools look for a model's config and tokenizer beside its graphs."""
    for name in (*TOKENIZER_FILES, *TOKENIZER_SETTINGS, *GENERATION_SETTINGS):
        if (checkpoint / name).is_file():
            shutil.copyfile(checkpoint / name, folder / name)


def exportables(source: Source, conversion: Conversion) -> dict[str, Exportable]:
    """Each of the task's graphs, with the first inputs that the driver gives it as its example."""
    task = source.task
    case = cases_of(conversion.inputs, task)[0]
    inputs = task.example(case, conversion.inputs.length or task.default_length)
    inputs = _first_window(inputs, conversion.cuts)
    modules = task.graphs(source.module)
    outputs: dict[str, tuple[str, ...]] = {}

    def call(graph: str, arrays: Arrays) -> Arrays:
        if task.driver.step:
            results = to_arrays(named_outputs(modules[graph](**to_tensors(arrays))))
        else:  # the one graph owes what the task compares
            results = source.run(arrays)
        outputs.setdefault(graph, tuple(results))
        return results

    try:
        examples = dict(reversed(calls_made(task.driver, call, inputs)))
    except Exception as error:
        raise ExportproofError(
            f"The source breaks on case {case.name}: {describe(error)}"
        ) from error
    models = {}
    for name, module in modules.items():
        example = examples[name]
        signature, widened = signature_of(example, {}), example
        if conversion.dynamic:
            run = functools.partial(call, name)
            signature, widened = dynamic_signature(task, example, run, conversion.inputs.rules)
        stem = "model" if name == MAIN else name
        models[name] = Exportable(module, widened, signature, outputs[name], example, stem)
    return models


def _first_window(inputs: Arrays, cuts: Mapping[str, tuple[int, int]]) -> Arrays:
    """What one call gets of a stream. With no cuts, that is all."""
    for name, (axis, size) in cuts.items():
        if name not in inputs or inputs[name].ndim <= axis or inputs[name].shape[axis] < size:
            shapes = ", ".join(f"{n} {list(array.shape)}" for n, array in inputs.items())
            raise ExportproofError(
                f"`chain.cut` takes {size} of {name}.{axis}, but the first case has {shapes}."
            )
    windows = {name: inputs[name].take(range(size), axis) for name, (axis, size) in cuts.items()}
    return {**inputs, **windows}


def _exported(
    models: Mapping[str, Exportable], spec: ExportSpec, source: Source, folder: Path
) -> Artifact:
    assert spec.conversion is not None
    conversion, format = spec.conversion, registry.FORMATS[spec.format]
    try:
        if conversion.search:
            return parts.module(format.repair).export_repaired(models, source, conversion, folder)
        export, options = format.part("export").export, conversion.options
        with across_graphs(options.keep_fp32, len(models)):
            paths = {name: export(model, options, folder) for name, model in models.items()}
    except Exception as error:
        raise ExportproofError(f"The export to {spec.format} failed: {describe(error)}") from error
    return artifact_of(spec.format, spec.precision, paths)
