import numpy as np
import pytest
import yaml

from exportproof.executors.mil import MilExecutor
from exportproof.exporting.conversion import exportables
from exportproof.exporting.repair.exporting import export_repaired
from exportproof.exporting.repair.recipes import Recipes
from exportproof.exporting.repair.simulation import Simulator
from exportproof.exporting.repair.variations import variations
from exportproof.exporting.specs import Conversion, RepairGoal
from exportproof.fixtures.specs import Cases, Inputs
from exportproof.formats.coreml.conversion import lower, to_program, trace
from exportproof.formats.coreml.inspection import inspect
from exportproof.formats.coreml.scopes import module_of
from exportproof.judge.gates import gates_for
from exportproof.parts import MAIN
from exportproof.records.artifacts import ExportOptions, Selector
from exportproof.tasks import Answer
from exportproof.tasks.tensors import Tensors
from tests.diagnose.conftest import source_of, tiny


def conversion_of(project, name, cases="plain", precision="fp16", **gates):
    source = source_of(name)
    inputs = Inputs(Cases(project.folder / cases), None)
    search = RepairGoal(gates_for(precision, "float32", gates), {})
    conversion = Conversion(source.spec, inputs, ExportOptions(precision), False, search)
    return exportables(source, conversion), source, conversion


def repaired(project, name, **settings):
    return export_repaired(*conversion_of(project, name, **settings), project.folder / name).repair


def one_call(inputs):
    return lambda call: call(MAIN, inputs)


@pytest.mark.parametrize("name", ["overflowing", "underflowing", "cancelling", "masking"])
def test_each_kind_of_fp16_fault_is_repaired_inside_its_module(project, name):
    repair = repaired(project, name)
    assert repair.found
    assert {selector.module for selector in repair.recipe} == {"middle"}
    assert repair.fp16_share >= 0.5
    assert repair.held_out_total >= 6


def test_a_compressed_package_is_rid_of_its_overflow_and_stays_compressed(project):
    repair = repaired(project, "overflowing", precision="int8")
    assert (repair.found, repair.fp16_share) == (True, 1)
    assert {selector.module for selector in repair.recipe} == {"middle"}
    assert inspect(project.folder / "overflowing/model.mlpackage").precision == "int8"


def test_a_compressed_package_that_cannot_pass_is_still_rid_of_its_overflow(project):
    repair = repaired(project, "overflowing", precision="int4", min_snr_db=40)
    assert not repair.found
    assert {selector.module for selector in repair.recipe} == {"middle"}
    assert "keeps only what overflows" in repair.notes[0]


def test_plain_fp16_is_kept_where_it_passes(project):
    repair = repaired(project, "harmless")
    assert (repair.found, repair.recipe, repair.pin) == (True, (), "[]")
    assert (repair.fp16_share, repair.size_ratio, repair.trials) == (1, 1, 1)


class Rounded(Tensors):
    """Its answer changes with any error above 0.05."""

    def compare(self, pair):
        (name,) = pair.reference
        changes = ("it is another",) * bool(
            abs(pair.port[name] - pair.reference[name]).max() > 0.05
        )
        return Answer("", "", changes, is_changed=bool(changes), changes=changes)


def test_the_search_spends_a_budget_and_does_not_overspend_it(project):
    def within(budget):
        gates = {"atol": 1e3, "min_snr_db": -99, "max_changed_answers": budget}
        models, source, conversion = conversion_of(project, "cancelling", **gates)
        source.task = Rounded()
        return export_repaired(models, source, conversion, project.folder / str(budget)).repair

    ample, none = within(1), within(0)
    assert (ample.found, ample.recipe) == (True, ())
    assert ample.held_out_passed < ample.held_out_total
    assert none.found and {selector.module for selector in none.recipe} == {"middle"}


def test_gates_that_only_fp32_meets_find_nothing_and_say_so(project):
    repair = repaired(project, "harmless", atol=2e-6, rtol=0)
    assert not repair.found
    assert repair.notes[0].startswith("No recipe passed")
    assert repair.fp16_share > 0
    assert repair.held_out_passed < repair.held_out_total


def test_a_fault_of_the_conversion_is_not_searched_for(project):
    repair = repaired(project, "branching")
    assert (repair.found, repair.recipe) == (False, ())
    assert "fails with every op in FP32 too" in repair.notes[0]


def test_the_repaired_row_passes_and_its_pin_gives_the_same_bytes(project):
    auto = {"format": "coreml", "precision": "fp16", "keep_fp32": "auto"}
    project.configure({"net": tiny("overflowing", {"mixed": auto})}, backends=["coreml-emulated"])
    row = project.compute().row("net/mixed/coreml-emulated")
    assert row["verdict"] == "pass"
    assert row["repair"]["pin"] == repaired(project, "overflowing").pin

    pinned = auto | {"keep_fp32": yaml.safe_load(row["repair"]["pin"])}
    project.configure({"net": tiny("overflowing", {"mixed": pinned})}, backends=["coreml-emulated"])
    again = project.compute()
    assert again.names("export") == {"net/mixed"}
    assert again.row("net/mixed/coreml-emulated")["sha256"] == row["sha256"]


def test_the_simulator_gives_what_the_converted_program_gives(project):
    model = conversion_of(project, "encoder", "masked")[0][MAIN]
    program = to_program(trace(model), model)
    simulator = Simulator({MAIN: program})
    inputs = {"x": model.example["x"], "mask": model.example["mask"].astype(np.int32)}
    costs = simulator.costs(one_call(inputs))
    assert costs.multiply_adds.sum() == 6 * (3 * (4 * 16 * 16 + 2 * 6 * 16 + 2 * 16 * 24) + 16 * 8)
    recipes, outputs = Recipes(simulator.ops, costs), []
    for selectors in ([], [Selector("layers.*.attention"), Selector(op=("layer_norm",))]):
        outputs.append(simulator.run(one_call(inputs), recipes.of(selectors).kept)["output"])
        real = MilExecutor(lower(program, True, selectors)).run(inputs)["output"]
        # torch's FP16 kernels may round a last digit the other way.
        assert np.mean(outputs[-1] == real) > 0.9
    assert np.mean(outputs[0] == outputs[1]) < 0.9


def test_the_models_own_ops_can_be_selected_apart_from_its_modules(project):
    model = conversion_of(project, "branching")[0][MAIN]
    simulator = Simulator({MAIN: to_program(trace(model), model)})
    scores = np.array([float(module_of(op) == "") for op in simulator.ops])
    costs = simulator.costs(one_call(model.example))
    first = next(Recipes(simulator.ops, costs).ladders(scores))[0]
    assert first.pin == "[{module: .}]"
    assert {module_of(op) for op in first.kept} == {""}


def test_variations_keep_shapes_masks_and_padding():
    case = {"ids": np.array([[5, 6, 7, 0]]), "mask": np.array([[1, 1, 1, 0]])}
    case["x"] = np.linspace(-1, 1, 40, dtype=np.float32).reshape(1, 40)
    for varied in variations([case], 4, seed=0):
        assert sorted(varied["ids"][0, :3]) == [5, 6, 7] and varied["ids"][0, 3] == 0
        assert np.array_equal(varied["mask"], case["mask"])
        assert (varied["x"].shape, varied["x"].dtype) == ((1, 40), np.float32)
        assert 0 < np.abs(varied["x"]).max() <= 1 and not np.allclose(varied["x"], case["x"])
