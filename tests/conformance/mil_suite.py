"""Apple's MIL op tests, run from the installed coremltools against our emulator.

    python -m tests.conformance.mil_suite RESULTS.jsonl

Each finished case adds a line to RESULTS.jsonl, and a second run goes on where the first stopped.
Cases come in a seeded order that takes one from each test function in turn, so the first few
hundred are a broad sample. Shards (`--shard 1/2`, `--shard 2/2`) can share one results file.
It exits 1 when a case reached `predict` and failed for a cause that `mil_results` does not list.
"""

import argparse
import gc
import itertools
import json
import logging
import os
import random
import re
import sys
import tempfile
import zlib
from collections import defaultdict
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from exportproof.errors import ExportproofError, UnavailableError
from tests.conformance.mil_results import Result, read_results, summarise, unexplained


class EmulatedMac:
    """A pytest plugin that makes Apple's tests believe in a Mac, whose Core ML is our emulator."""

    def __init__(self, options):
        self.options = options
        self.names = {}
        self.result = Result("")

    def pytest_configure(self, config):
        os.environ.update(PYMIL_TEST_TARGETS="mlprogram", INCLUDE_MIL_FP32_UNIT_TESTS="1")
        import coremltools as ct
        from coremltools.converters.mil import testing_utils

        testing_utils._IS_MACOS = True  # without this the tests pass and compare nothing
        ct.utils._macos_version = ct.models.utils._macos_version = lambda: (15, 0)
        ct.models.MLModel.predict = lambda model, data, state=None: self.predict(model, data)
        logging.getLogger("coremltools").setLevel(logging.ERROR)

    def predict(self, model, data):
        from coremltools.converters.mil.mil import types

        from exportproof.executors.mil import MilExecutor

        self.result.predicted = True
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.mlpackage" if model.is_package else "model.mlmodel")
            model.save(str(path))
            executor = MilExecutor.load(path)
        self.result.ops = sorted({*self.result.ops, *executor.op_types()})
        main = executor.program["main"]
        values = [*main.inputs.values(), *(var for op in main.operations for var in op.outputs)]
        self.result.holds_fp16 = any(
            not types.is_list(var.sym_type) and var.dtype == types.fp16 for var in values
        )
        # Core ML's Python binding casts what it is given to the declared type, words every
        # failure in one way, and gives FP16 back as FP32. Apple's tests rely on all three.
        dtypes = {declared.name: declared.dtype for declared in executor.interface.signature}
        try:
            outputs = executor.run({name: np.asarray(data[name], dtypes[name]) for name in data})
        except UnavailableError:
            raise
        except ExportproofError as error:
            message = f"Unable to compute the prediction using ML Program: {error}"
            raise RuntimeError(message) from error
        return {
            name: np.atleast_1d(array.astype(np.float32) if array.dtype == np.float16 else array)
            for name, array in outputs.items()
        }

    def pytest_collection_modifyitems(self, items):
        functions = defaultdict(list)
        for item in items:
            function = item.nodeid.partition("[")[0]
            if re.search(self.options.match, function):
                # By position: some parameters print an address, which differs in each process.
                self.names[item] = f"{function}[{len(functions[function])}]"
                functions[function].append(item)
        shuffler = random.Random(self.options.seed)
        groups = shuffler.sample(list(functions.values()), len(functions))
        turns = itertools.zip_longest(*(shuffler.sample(group, len(group)) for group in groups))
        order = [item for turn in turns for item in turn if item][: self.options.sample]
        shard, shards = map(int, self.options.shard.split("/"))
        done = {result.case for result in read_results(self.options.results)}
        items[:] = [item for item in order[shard - 1 :: shards] if self.names[item] not in done]
        # Every conversion collects garbage, which otherwise costs far more than the case itself.
        gc.freeze()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        import torch

        backend = getattr(item, "callspec", None) and item.callspec.params.get("backend")
        self.result = Result(self.names[item], precision=getattr(backend, "precision", ""))
        seed = zlib.crc32(self.result.case.encode())  # the same data in any order or shard
        np.random.seed(seed)
        torch.manual_seed(seed)

    def pytest_runtest_makereport(self, call):
        if error := call.excinfo and call.excinfo.value:
            if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
                self.result.outcome = "skipped"
            else:
                self.result.outcome = "refused" if isinstance(error, UnavailableError) else "failed"
            text = str(error) or str(call.excinfo.traceback[-1].statement)  # for a bare assert
            self.result.cause = f"{type(error).__name__}: {' '.join(text.split())}"[:400]
            self.result.miss = relative_miss(call.excinfo.traceback)
        if call.when == "teardown":
            with self.options.results.open("a") as results:
                results.write(json.dumps(asdict(self.result)) + "\n")
            gc.freeze()


def relative_miss(traceback):
    """Where `assert_allclose` failed: its largest error, over its largest value or 1."""
    for entry in traceback:
        if entry.name == "assert_allclose":
            actual, desired = (np.float64(entry.locals[name]) for name in ("actual", "desired"))
            if actual.shape == desired.shape:
                return float(np.abs(actual - desired).max() / max(1, np.abs(desired).max()))
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--sample", type=int, help="run only the first N cases of the order")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", default="1/1")
    parser.add_argument("--match", default="", help="a regular expression over test functions")
    parser.add_argument("--report", action="store_true", help="run nothing; print the counts")
    options = parser.parse_args()
    options.results = options.results.resolve()
    if not options.report:
        os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", TQDM_DISABLE="1")
        suite = Path(find_spec("coremltools").origin).parent / "converters/mil/mil/ops/tests"
        status = pytest.main(
            [
                *(str(suite), f"--rootdir={suite}", f"--config-file={os.devnull}"),
                *("-qq", "--tb=no", "-rN", "--assert=plain", "--timeout=300", "-Wignore"),
                *("-p", "pytest_timeout", "-p", "no:cacheprovider", "-p", "no:logging"),
            ],
            plugins=[EmulatedMac(options)],
        )
        if status in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR):
            return status
    results = read_results(options.results)
    print(summarise(results))
    return 0 if any(result.predicted for result in results) and not unexplained(results) else 1


if __name__ == "__main__":
    sys.exit(main())
