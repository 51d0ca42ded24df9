"""The shipped example, through Snakemake, on a codec that the test builds."""

import csv
import re

import pytest

from tests.timing import codec


def table(project, name):
    with (project.results / name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_codec_gets_a_real_time_factor_until_a_graph_breaks(project):
    codec.build(project.folder / "codec")
    project.write("config.yaml", codec.EXAMPLE.read_text() + "benchmark: {rounds: 2, runs: 5}\n")
    sound = project.snakemake()
    assert sound.status == 0, sound.output
    assert sound.summary["recommendations"] == []
    rows = {row["artifact"]: row for row in sound.summary["rows"]}
    assert {name: row["verdict"] for name, row in rows.items()} == {
        **dict.fromkeys(["ssl", "encode", "decode", "global"], "unchecked"),
        "ssl_quant": "pass",
    }
    assert {
        name: next(iter(row["timings"][0]["shapes"].values())) for name, row in rows.items()
    } == {
        "ssl": [1, 7680],
        "ssl_quant": [1, 7680],
        "encode": [24, 32],
        "decode": [14],
        "global": [24, 32],
    }

    p50 = {name: row["latency_ms"]["p50"] for name, row in rows.items()}
    fp32, quant = sound.summary["pipelines"]
    for result, ssl in ((fp32, "ssl"), (quant, "ssl_quant")):
        window_ms = p50[ssl] + p50["encode"] + p50["decode"]
        assert result["total_ms"] == pytest.approx(window_ms)
        assert result["real_time_factor"] == pytest.approx(window_ms / 400)
        assert result["once_ms"] == p50["global"]
    assert quant["stages"][0]["speedup"]["ratio"] == pytest.approx(p50["ssl"] / p50["ssl_quant"])
    assert 0 < quant["stages"][0]["max_abs_error"] < 0.2
    assert {line["artifact"] for line in table(project, "bench.csv")} == set(rows)
    assert ("decode", "Gather") in {(o["artifact"], o["op"]) for o in table(project, "ops.csv")}

    codec.decoder(project.folder / "codec/decode.onnx", first_token=100)
    broken = project.snakemake()
    assert broken.status != 0
    assert broken.verdicts["codec/decode/onnxruntime"] == "error"
    assert broken.row("codec/ssl/onnxruntime")["latency_ms"] is not None
    assert [(r["real_time_factor"], r["unavailable"]) for r in broken.summary["pipelines"]] == [
        (None, 'decode has the verdict "error".')
    ] * 2


def test_the_examples_chain_measures_the_codec_with_the_shapes_that_its_graphs_take(project):
    codec.build(project.folder / "codec", quantised=())
    chained = re.sub(r"# (chain:|  (cut|feed|buffer):)", r"\1", codec.EXAMPLE.read_text())
    project.write("config.yaml", chained + "benchmark: {rounds: 1, runs: 2}\n")
    outcome = project.compute()
    (stream,) = outcome.summary["pipelines"]
    timing = outcome.row("codec/stream/onnxruntime")["timings"][0]
    assert timing["shapes"]["audio"] == [1, 7680 + 7 * 6400]
    assert stream["measured"] and stream["once_ms"]
    assert stream["real_time_factor"] == pytest.approx(timing["latency_ms"]["p50"] / 8 / 400)

    project.write("config.yaml", chained.replace("buffer:", "# buffer:") + "benchmark: false\n")
    (reason,) = project.compute().row("codec/stream/onnxruntime")["reasons"]
    assert "decode/indices gets [12] in the chain, but takes [14] on its own" in reason
