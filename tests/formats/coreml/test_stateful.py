import numpy as np
import pytest
import torch
from transformers import masking_utils

from exportproof.errors import ExportproofError
from exportproof.executors.mil import MilExecutor
from exportproof.formats.coreml.export import export
from exportproof.formats.coreml.inspection import inspect
from exportproof.formats.coreml.provenance import source_modules
from exportproof.records.artifacts import ExportOptions, Selector
from exportproof.signature import Axis, Input
from exportproof.sources.calling import to_tensors
from exportproof.tasks.generation.stateful import exportables
from tests.formats.coreml import generators
from tests.formats.coreml.generators import FAMILIES, VOCABULARY, encoder_inputs, generator

CONTEXT, PIECES = 12, (5, 1, 1, 4, 1)
IDS = np.random.default_rng(0).integers(3, VOCABULARY, (1, CONTEXT), np.int32)


def exported(module, folder, precision="fp16", keep_fp32=()):
    graphs = exportables(module, encoder_inputs(module, 5), CONTEXT).values()
    return [export(graph, ExportOptions(precision, keep_fp32), folder) for graph in graphs]


def assert_follows_the_source(module, run, atol):
    given = encoder_inputs(module, 7)
    expected = generators.source_logits(module, given, IDS)
    np.testing.assert_allclose(generators.decoded(run, given, IDS, PIECES), expected, atol=atol)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_graphs_follow_the_source_through_their_cache_and_leave_it_as_it_was(family):
    module = generator(family)
    before = list(module.state_dict()), dict(masking_utils.ALL_MASK_ATTENTION_FUNCTIONS)
    graphs = exportables(module, encoder_inputs(module, 5), CONTEXT).values()

    def in_torch(graph):
        return torch.no_grad()(lambda inputs: graph.module(**to_tensors(inputs)))

    assert_follows_the_source(module, [in_torch(graph) for graph in graphs], 1e-4)
    assert (list(module.state_dict()), dict(masking_utils.ALL_MASK_ATTENTION_FUNCTIONS)) == before


@pytest.mark.parametrize("family", ["mistral", "phi3", "t5"])
def test_the_packages_take_other_lengths_than_they_were_traced_with(family, tmp_path):
    module = generator(family, num_hidden_layers=1)
    paths = exported(module, tmp_path)
    assert_follows_the_source(module, [MilExecutor.load(path).run for path in paths], 0.03)
    assert not any(inspect(path).findings for path in paths)


def test_a_compressed_package_has_swift_transformers_names_and_one_tied_embedding(tmp_path):
    module = generator("llama", num_hidden_layers=1)
    (path,) = exported(module, tmp_path, "int8", (Selector("*.self_attn", except_op=("linear",)),))
    found, query = inspect(path), Axis("query", 1, CONTEXT)
    assert (path.name, found.outputs, found.precision) == ("model.mlpackage", ("logits",), "int8")
    assert found.inputs == (
        Input("inputIds", "int32", (1, query)),
        Input("causalMask", "float16", (1, 1, query, Axis("end", 1, CONTEXT))),
    )
    shape = (1, 1, 2, CONTEXT, 8)
    assert found.states == tuple(Input(n, "float16", shape) for n in ("keyCache", "valueCache"))
    assert found.ops["constexpr_blockwise_shift_scale"] == 7 + 1
    assert not found.ops.keys() & {"sin", "cos"}  # FP16 could not hold a late position's angle
    assert "model.layers.0.mlp.up_proj" in source_modules(path).values()
    executor = MilExecutor.load(path)
    assert_follows_the_source(module, [executor.run], 0.1)
    casts = executor.program.find_ops(op_type="cast")
    assert shape not in [cast.x.shape for cast in casts]  # though attention is kept in FP32


def test_a_model_that_caches_no_keys_is_refused():
    with pytest.raises(ExportproofError, match="does not cache keys of one shape"):
        exportables(generator("mamba", hidden_size=8, num_hidden_layers=1), {}, CONTEXT)
