"""`keep_fp32: auto` on the default speech model, beside a plain FP16 export and the hand recipe.

    python tests/benchmarks/repair.py results CLIPS

`results` is a default run's. CLIPS is a folder with other speech at 16 kHz, as .wav or as 16-bit
.raw, such as Debian's pocketsphinx-testdata. Each clip is tried from its start and from two later
points. Each export is timed in a process of its own, as a step is, in CPU seconds.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

from exportproof.cases.case import Case
from exportproof.exporting.specs import Conversion, RepairGoal
from exportproof.fixtures.specs import Cases, Inputs
from exportproof.judge.gates import DEFAULTS
from exportproof.judge.samples import Judge
from exportproof.locations import SAMPLES
from exportproof.parts import MAIN
from exportproof.records import files
from exportproof.records.artifacts import ExportOptions
from exportproof.records.fixtures import Fixture, Sample
from exportproof.sources.specs import ModelSpec
from exportproof.tasks.source import Source

RATE = 16_000
STARTS = (0.0, 0.2, 0.45)  # of a clip's length


def export(checkpoint, folder, search=None, recipe=()):
    import torch

    from exportproof.exporting.conversion import exportables
    from exportproof.exporting.repair.exporting import export_repaired
    from exportproof.formats.coreml.export import export as export_plainly

    torch.set_num_threads(1)
    source = Source(ModelSpec(), checkpoint)
    inputs = Inputs(Cases(SAMPLES / "speech" / "cases.csv"), None)
    conversion = Conversion(source.spec, inputs, ExportOptions("fp16", recipe), False, search)
    models = exportables(source, conversion)
    if search:
        artifact = export_repaired(models, source, conversion, folder)
        path, repair = folder / artifact.file, artifact.repair
    else:
        path, repair = export_plainly(models[MAIN], conversion.options, folder), None
    return path, repair, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_a_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(export, *arguments).result(timeout=3600)


def other_clips(folder, scratch):
    used = [path.stem.rpartition("-")[2] for path in (SAMPLES / "speech").glob("*.flac")]
    for path in sorted([*folder.rglob("*.wav"), *folder.rglob("*.raw")]):
        if not path.stem.endswith(tuple(used)):
            raw = path.suffix == ".raw"
            audio = np.fromfile(path, "<i2") if raw else soundfile.read(path, dtype="int16")[0]
            for start in STARTS:
                clip = scratch / f"{path.stem}@{start}.wav"
                soundfile.write(clip, audio[int(start * len(audio)) :], RATE)
                yield Case(clip.stem, audio=clip)


def contents(package):
    return {p.relative_to(package): p.read_bytes() for p in package.rglob("*") if p.is_file()}


def main(results, clips, scratch):
    checkpoint = results / "asr" / "checkpoint"
    auto, repair, seconds, peak = in_a_process(
        checkpoint, scratch / "auto", RepairGoal(DEFAULTS["fp16"], {})
    )
    print(repair, f"{seconds:.0f} CPU s, ru_maxrss {peak:,}", sep="\n", flush=True)
    pinned, _, once, _ = in_a_process(checkpoint, scratch / "pinned", None, repair.recipe)
    print(f"One export takes {once:.0f} CPU s, so the search takes {seconds / once:.1f} exports.")
    print(f"The pinned recipe gives the same bytes: {contents(auto) == contents(pinned)}")

    on_other_clips(results, auto, clips, scratch)


def on_other_clips(results, auto, clips, scratch):
    from exportproof.executors.mil import MilExecutor

    source = Source(ModelSpec(), results / "asr" / "checkpoint")
    fixture = files.read(results / "asr/fixtures/coreml-fp16/fixture.json", Fixture)
    judge = Judge(fixture, DEFAULTS["fp16"], {}, source.task)
    cases = []
    for case in other_clips(clips, scratch):
        encoded = source.task.encode(case, source.task.default_length)
        sample = Sample(case.name, "case", "", notes=encoded.notes)
        cases.append((sample, encoded.inputs, source.run(encoded.inputs)))
    made = results / "asr" / "artifacts"
    packages = {name: made / name / auto.name for name in ("coreml-fp16", "coreml-mixed")}
    for name, package in (packages | {"auto": auto}).items():
        run = MilExecutor.load(package).run
        failed = [
            sample.name
            for sample, inputs, reference in cases
            if judge.sample(sample, inputs, reference, run(inputs)).problems
        ]
        size = sum(map(len, contents(package).values()))
        print(
            f"{name}: {size:,} bytes, {len(cases) - len(failed)} of {len(cases)} pass", flush=True
        )
        if len(failed) < len(cases) / 2:
            print(f"  fails: {', '.join(failed) or 'none'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("clips", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.results, arguments.clips, Path(folder))
