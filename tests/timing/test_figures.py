import dataclasses

import pytest

from exportproof.judge.gates import DEFAULTS
from exportproof.records import files
from exportproof.records.runs import BackendOptions
from exportproof.records.study import PlannedModel, PlannedRow
from exportproof.records.timings import SAMPLES_FILE, Process, RowSamples, Samples, Series
from exportproof.timing.figures import row_timings
from tests.timing.test_schedule import OPTIONS


def row(ms, levels=(0.99, 1, 1.01), threads=1, digest="same", audio=None, **fields):
    processes = (
        dataclasses.replace(Process(5, 6, 7, 3, (ms * level,) * 10, 1000 + index), **fields)
        for index, level in enumerate(levels)
    )
    return RowSamples(threads, (Series("default", digest, {"x": (1,)}, audio, tuple(processes)),))


@pytest.fixture
def figures(tmp_path):
    def derive(rows):
        planned = []
        for name in rows:
            artifact, backend = name.split("/")
            options = BackendOptions.of("torch", device="mps" if backend == "mps" else "cpu")
            planned.append(
                PlannedRow(
                    artifact, backend, artifact, "fp32", options, DEFAULTS["fp32"], True, None
                )
            )
        files.write(tmp_path / SAMPLES_FILE, Samples(OPTIONS, 4, rows))
        return row_timings(tmp_path, PlannedModel("m", tuple(planned)))

    return derive


def test_speed_ups_are_over_the_source_on_the_cpu_and_the_same_input(figures):
    timed = figures(
        {
            "checkpoint/mps": row(5),
            "checkpoint/torch": row(10),
            "checkpoint/torch-t4": row(4, threads=4),
            "onnx/slow": row(20),
            "onnx/close": row(9.95),
            "onnx/t4": row(1, threads=4),
            "onnx/shorter": row(1, digest="other"),
        }
    )
    speedups = {name: result.timings[0].speedup for name, result in timed.items()}
    assert {name: s and (round(s.ratio, 3), s.outcome) for name, s in speedups.items()} == {
        "checkpoint/mps": (2, "faster"),
        "checkpoint/torch": None,
        "checkpoint/torch-t4": None,
        "onnx/slow": (0.5, "slower"),
        "onnx/close": (1.005, "no difference"),
        "onnx/t4": (4, "faster"),
        "onnx/shorter": None,
    }


def test_a_quiet_row_has_its_phases_apart_and_no_warning(figures):
    (result,) = figures({"onnx/a": row(300, audio=3.0, other_cores=2.0)}).values()
    (timing,) = result.timings
    assert (timing.import_ms, timing.load_ms, timing.first_call_ms) == (5, 6, 7)
    assert (timing.peak_memory_bytes, result.warnings) == (1002, ())
    assert timing.real_time_factor == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("samples", "warning"),
    [
        (row(10, levels=(1, 1, 1.4)), "varies by 19% between processes"),
        (row(10, levels=(1,) * 18 + (1.4,) * 6), "varies by 15% between processes"),
        (row(10, calls_ms=(10,) * 8 + (30,) * 2), "p90 is 3.0 times p50"),
        (row(10, other_cores=3.9), "kept 3.9 of 4 cores busy"),
        (row(10, levels=[1]), "only the range of its calls"),
        (row(10, levels=[1], calls_ms=(), first_call_ms=17000), "first call took 17 s"),
    ],
)
def test_an_unsound_timing_says_why(figures, samples, warning):
    (found,) = figures({"onnx/a": samples})["onnx/a"].warnings
    assert warning in found


def test_one_disturbed_process_among_many_is_no_noise(figures):
    (result,) = figures({"onnx/a": row(10, levels=(0.99, 1.01) * 11 + (1, 2.5))}).values()
    assert result.warnings == ()
    assert result.timings[0].latency_ms.ci95 == pytest.approx((10, 10), rel=0.01)


def test_a_model_that_was_not_timed_has_no_figures(tmp_path):
    assert row_timings(tmp_path / "absent", PlannedModel("m", ())) == {}
