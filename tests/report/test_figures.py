import pytest

from exportproof.records.verdicts import Diagnosis, LayerError
from exportproof.report.drawing import draw
from exportproof.report.figures import LayersFigure, culprit_at, latency_bars
from tests.report.examples import row, timing


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("errors", [(0.0, 0.0), (None, None), (5e-324, 1.7e308, 0.0, None)])
def test_errors_that_no_logarithm_likes_are_drawn(errors):
    layers = tuple(LayerError("$\\x_1 日本 $", error, error) for error in errors)
    pdf, png = draw(LayersFigure("A title", layers, culprit=0))
    assert (pdf[:4], png[1:4]) == (b"%PDF", b"PNG")


def test_rows_timed_on_different_inputs_never_share_a_panel():
    bars = latency_bars(
        [
            row("slow", timings=(timing(9.0),)),
            row("apart", timings=(timing(1.0, input_sha256="b" * 64),)),
            row("quick", verdict="fail", timings=(timing(2.0),)),
        ]
    )
    assert [(bar.label, bar.panel) for bar in bars] == [
        ("quick / onnxruntime (fail)", "default, input 1×8"),
        ("slow / onnxruntime", "default, input 1×8"),
        ("apart / onnxruntime", "default, input 1×8 (bbbbbb)"),
    ]


def test_the_culprit_is_found_in_the_series_by_its_whole_name():
    layers = tuple(LayerError(name, 0.1) for name in ("layer.10", "layer.1.up", "layer.1.down"))
    assert culprit_at(Diagnosis("", "layer.1", layers=layers)) == 1
    assert culprit_at(Diagnosis("", "head", layers=layers)) is None
