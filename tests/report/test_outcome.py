"""Whether a run passes, and which ports it recommends."""

import pytest

from exportproof.records.runs import BackendOptions
from exportproof.records.study import PlannedRow
from exportproof.report.outcome import why_not_passed
from exportproof.report.recommending import recommend
from tests.report.examples import row, timing

SOURCE = {"artifact": "checkpoint", "backend": "torch", "format": "checkpoint"}


def planned(*rows, backend_required=None):
    options = BackendOptions.of("torch")
    return [
        (
            PlannedRow(
                r.artifact,
                r.backend,
                r.format,
                "fp32",
                options,
                r.gates,
                r.required,
                backend_required,
            ),
            r,
        )
        for r in rows
    ]


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([row()], None),
        ([row(verdict="unchecked")], None),
        ([row(), row("other", verdict="fail", required=False)], None),
        ([row(), row(backend="mlx", verdict="unavailable")], None),
        ([row(), row(backend="mlx", verdict="error")], "has an error"),
        ([row(), row(host="mac", verdict="fail")], "fails"),
        ([row(), row("other", verdict="unavailable")], "has passed on no backend"),
        ([row(**SOURCE)], "No port ran"),
    ],
)
def test_the_pass_rule(rows, reason):
    reasons = why_not_passed(planned(*rows))
    assert [reason in found for found in reasons] == ([True] if reason else [])


def test_a_required_backend_needs_one_host_that_has_it():
    absent = row(verdict="unavailable")
    assert "backend is required" in why_not_passed(planned(absent, backend_required=True))[0]
    assert not why_not_passed(planned(absent, row(host="mac"), backend_required=True))


def test_only_ports_that_pass_are_recommended():
    (best,) = recommend(
        planned(
            row(**SOURCE, size_bytes=None, timings=(timing(1.0),)),
            row("wrong", verdict="fail", size_bytes=1, timings=(timing(2.0),)),
            row("unknown", verdict="unchecked", size_bytes=2, timings=(timing(3.0),)),
            row("quick", size_bytes=900, timings=(timing(10.0),)),
            row("level", size_bytes=800, timings=(timing(10.3),)),
            row("slow", size_bytes=700, timings=(timing(20.0),)),
            row("short", timings=(timing(0.1, input_sha256="b" * 64),)),
        )
    )
    assert (best.fastest, best.smallest) == ("quick/onnxruntime", "slow/onnxruntime")
    assert (best.as_fast, best.other_input) == (("level/onnxruntime",), ("short/onnxruntime",))


def test_an_emulated_pass_does_not_outweigh_a_native_failure():
    emulated = row("small", "emulator", execution="emulated", size_bytes=1)
    (best,) = recommend(planned(row(), emulated, row("small", "coreml", "fail", size_bytes=1)))
    assert best.smallest == "onnx/onnxruntime"


def test_speed_is_never_compared_across_hosts():
    slow, quick = row(timings=(timing(50.0),)), row("other", host="mac", timings=(timing(1.0),))
    found = {best.host: best.fastest for best in recommend(planned(slow, quick))}
    assert found == {"linux-one": "onnx/onnxruntime", "mac": "other/onnxruntime"}
