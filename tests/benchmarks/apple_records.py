"""Figures that others measured on Apple's hardware, beside ours; on a Mac, beside Core ML's too.

    python -m tests.benchmarks.apple_records [RECORD ...]

Each record is rebuilt from its published description. docs/compute-units.md credits them.
"""

import argparse
import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil import Builder as mb
from torch import nn

from exportproof.backends.loading import open_session
from exportproof.cases.reading import read_cases
from exportproof.locations import SAMPLES
from exportproof.records.hazards import CPU, GPU, NEURAL_ENGINE
from exportproof.records.runs import BackendOptions, Port
from tests.executors.mil.programs import program, saved
from tests.formats.modules import export, exportable, reference

HIDDEN = -30_000
NAMES = {CPU: "CPU", GPU: "GPU", NEURAL_ENGINE: "NE"}


class Bench:
    """Saves programs, and runs them on one runtime."""

    def __init__(self, runtime, folder):
        self.runtime, self.folder = runtime, folder

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def runner(self, package, units):
        options = BackendOptions.of(self.runtime, compute_units=units)
        session = open_session(Port("coreml", "fp16", str(package)), options)
        return lambda inputs: next(iter(session.run(inputs).values())).astype(np.float64)

    def run(self, body, units, opset=ct.target.iOS17, **inputs):
        inputs = {name: array.astype(np.float16) for name, array in inputs.items()}
        package = saved(program(body, opset, **inputs), self.new_folder(), opset)
        return self.runner(package, units)(inputs)


def rounded(array):
    return array.astype(np.float16).astype(np.float64)


def padded(array, axis, size):
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths)


def attention(q, k, v, mask=0):
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + mask
    return torch.from_numpy(scores).softmax(-1).numpy() @ v


def one_product(bench):
    random = np.random.default_rng(0)
    a, b = random.random((1, 4, 8, 754)), random.standard_normal((1, 4, 754, 53))

    def in_slices(a, b):
        xs, ys = mb.split(x=a, num_splits=2, axis=3), mb.split(x=b, num_splits=2, axis=2)
        first, second = (mb.matmul(x=x, y=y) for x, y in zip(xs, ys, strict=True))
        return mb.add(x=first, y=second)

    for name, body, recorded in [
        ("as one op", lambda a, b: mb.matmul(x=a, y=b), 0.015),
        ("in slices of 512", in_slices, 0.2),
    ]:
        found = bench.run(body, CPU, a=padded(a, 3, 1024), b=padded(b, 2, 1024))
        yield (
            f"Max error of a matmul, {name}",
            CPU,
            recorded,
            abs(found - rounded(a) @ rounded(b)).max(),
        )


def spelled_out_attention(bench):
    random = np.random.default_rng(0)
    q, k, v = (size * random.standard_normal((1, 16, 106, 128)) for size in (2, 2, 1))
    mask = np.triu(np.full((512, 512), HIDDEN, np.float16), 1)

    def body(q, k, v):
        scores = mb.mul(x=mb.matmul(x=q, y=k, transpose_y=True), y=np.float16(128**-0.5))
        return mb.matmul(x=mb.softmax(x=mb.add(x=scores, y=mask)), y=v)

    inputs = {name: padded(array, 2, 512) for name, array in {"q": q, "k": k, "v": v}.items()}
    error = bench.run(body, GPU, **inputs)[:, :, :106] - attention(q, k, v, mask[:106, :106])
    yield "Max error of spelled-out attention", GPU, 0.0055, abs(error).max()


def small_inputs(bench):
    random = np.random.default_rng(0)
    weight, x = random.normal(0, 1152**-0.5, (768, 1152)), random.standard_normal((1, 64, 1152))
    on_engine = {1: 0.0004, 0.06: 0.004, 0.016: 0.02, 0.004: 0.1}
    wanted = [(NEURAL_ENGINE, *pair) for pair in on_engine.items()]
    for units, size, recorded in [*wanted, (GPU, 1, 0.00036), (GPU, 0.004, 0.00036)]:
        found = bench.run(
            lambda x: mb.linear(x=x, weight=weight.astype(np.float16)), units, x=size * x
        )
        exact = size * x @ weight.T
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        yield f"Relative error of a linear, input RMS {size}", units, recorded, error


def large_results(bench):
    weight = np.full((64, 64), 1 / 8, np.float16)
    for units, result, recorded in [
        (NEURAL_ENGINE, 32_000, 32_000),
        (NEURAL_ENGINE, 33_000, math.inf),
        (GPU, 60_000, 60_000),
    ]:
        x = np.full((1, 64, 64), result / 8)
        found = bench.run(lambda x: mb.linear(x=x, weight=weight), units, x=x)
        yield f"A linear whose result is {result:,}", units, recorded, found.max()


class MeanOfTokens(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, ids, mask):
        hidden, seen = self.bert.embeddings(ids), mask[..., None].float()
        for layer in self.bert.encoder.layer:
            hidden = layer(hidden, (1 - seen.mT[:, None]) * HIDDEN)
        return (hidden * seen).sum(1) / seen.sum(1)


def minilm(bench):
    """On 51 texts of our own: the built-in ones, and then their second halves."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    module = MeanOfTokens(AutoModel.from_pretrained(name, attn_implementation="eager"))
    files = ("sentences", "reviews", "labels", "prompts")
    texts = [case.text for file in files for case in read_cases(SAMPLES / f"{file}.jsonl")]
    texts = [*dict.fromkeys([*texts, *(text[len(text) // 2 :] for text in texts)])][:51]
    batch = AutoTokenizer.from_pretrained(name)(
        texts, padding="max_length", truncation=True, max_length=64, return_tensors="np"
    )
    pairs = zip(batch["input_ids"][:, None], batch["attention_mask"][:, None], strict=True)
    cases = [{"ids": ids.astype(np.int32), "mask": mask.astype(np.int32)} for ids, mask in pairs]
    package = export("coreml", exportable(module, cases[0]), bench.new_folder(), "fp16")
    exact = torch.tensor(np.concatenate([reference(module, case)["output"] for case in cases]))
    for units, recorded in {CPU: 8e-5, GPU: 2e-6, NEURAL_ENGINE: 8e-5}.items():
        found = torch.tensor(np.concatenate(list(map(bench.runner(package, units), cases))))
        worst = 1 - torch.cosine_similarity(found, exact.double()).min().item()
        yield "Worst 1 − cosine of MiniLM", units, recorded, worst


def fused_attention(bench):
    q, k, v = map(rounded, np.random.default_rng(0).standard_normal((3, 1, 12, 128, 64)))
    mask = np.zeros((1, 1, 128, 128))
    mask[..., 9:] = HIDDEN

    def body(q, k, v, mask):
        return mb.scaled_dot_product_attention(query=q, key=k, value=v, attn_mask=mask)

    run = partial(bench.run, body, opset=ct.target.iOS18, q=q, k=k, v=v)
    is_lost = np.allclose(run(NEURAL_ENGINE, mask=mask), attention(q, k, v), atol=0.02)
    yield "Fused attention equals that with no mask", NEURAL_ENGINE, True, is_lost
    yield "It is NaN, with no row wholly masked", CPU, False, np.isnan(run(CPU, mask=mask)).any()
    mask[..., -1, :] = HIDDEN
    yield "It is NaN, with one", CPU, True, np.isnan(run(CPU, mask=mask)).any()


class ConvolutionLayer(nn.Module):
    """A transformer's layer as it is written for the Neural Engine: channels first."""

    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Conv2d(width, 3 * width, 1), nn.Conv2d(width, width, 1)
        self.up, self.down = nn.Conv2d(width, 4 * width, 1), nn.Conv2d(4 * width, width, 1)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        q, k, v = self.qkv(x).reshape(3, -1, 64, x.shape[-1]).unbind()
        attended = v @ (k.transpose(1, 2) @ q / 8).softmax(1)
        x = self.normed(x + self.out(attended.reshape(x.shape)))
        return self.normed(x + self.down(nn.functional.gelu(self.up(x))))

    def normed(self, x):
        return self.norm(x.transpose(1, 3)).transpose(1, 3)


def convolution_errors(bench, width):
    """The mean error of six seeded layers, on the CPU and on the GPU."""
    torch.manual_seed(0)
    module = nn.Sequential(*(ConvolutionLayer(width) for _ in range(6)))
    inputs = {"input": torch.randn(1, width, 1, 64).numpy()}
    package = export("coreml", exportable(module, inputs), bench.new_folder(), "fp16")
    exact = reference(module, inputs)["output"]
    return [abs(bench.runner(package, units)(inputs) - exact).mean() for units in (CPU, GPU)]


def narrow_convolutions(bench):
    yield (
        "Mean error of 1×1 convolutions, 384 wide",
        CPU,
        0.00254,
        convolution_errors(bench, 384)[0],
    )


def wide_convolutions(bench):
    on_cpu, on_gpu = convolution_errors(bench, 1024)
    yield "The same, 1,024 wide, over the GPU's", CPU, (9, 23), on_cpu / on_gpu


def log_of_softmax(bench):
    x = np.tile(np.linspace(0, -30, 32), (1, 64, 1))
    for units, recorded in {CPU: -30.8, GPU: -30.0, NEURAL_ENGINE: -45_440}.items():
        found = bench.run(lambda x: mb.log(x=mb.softmax(x=x), epsilon=np.float16(0)), units, x=x)
        yield "Least log of a softmax over 30 nats", units, recorded, found.min()


RECORDS = (
    one_product,
    spelled_out_attention,
    small_inputs,
    large_results,
    minilm,
    fused_attention,
    narrow_convolutions,
    wide_convolutions,
    log_of_softmax,
)


def is_near(recorded, found):
    """Within a factor of 3, and on the same side of any cliff."""
    if isinstance(recorded, bool) or recorded == math.inf:
        return found == recorded
    return any(1 / 3 <= found / value <= 3 for value in np.atleast_1d(recorded))


def shown(value):
    if isinstance(value, tuple):
        return " to ".join(map(shown, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("records", nargs="*", type=int, default=range(1, len(RECORDS) + 1))
    runtimes = ["coreml-emulated", "coreml"] if sys.platform == "darwin" else ["coreml-emulated"]
    titles = ["", "Record", "Unit", "Recorded", *["Ours", "This Mac"][: len(runtimes)], ""]
    lines = [titles, ["---"] * len(titles)]
    for number in parser.parse_args().records:
        with tempfile.TemporaryDirectory() as folder:
            runs = [list(RECORDS[number - 1](Bench(name, folder))) for name in runtimes]
        for (what, units, recorded, ours), *native in zip(*runs, strict=True):
            figures = map(shown, (recorded, ours, *(line[-1] for line in native)))
            miss = "" if is_near(recorded, ours) else "miss"
            lines.append([str(number), what, NAMES[units], *figures, miss])
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()
