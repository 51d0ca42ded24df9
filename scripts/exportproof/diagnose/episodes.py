"""Where an episode goes wrong: its first wrong step, made into a row of single calls."""

from pathlib import Path

from exportproof.arrays import load_arrays
from exportproof.diagnose.symptom import Symptom
from exportproof.drivers.protocol import calls_made, driver_of
from exportproof.fixtures.fitting import Fitter
from exportproof.fixtures.references import SourceReference
from exportproof.fixtures.writer import FixtureWriter
from exportproof.judge.rows import RowFolders
from exportproof.records import files
from exportproof.records.runs import Run
from exportproof.tasks.protocol import Encoded
from exportproof.tasks.source import Source
from exportproof.workers.launcher import Launcher


def in_words(symptom: Symptom, word: str) -> str:
    """What the outputs alone tell."""
    if (step := symptom.result.first_wrong_step) is None:
        return f"{symptom}."
    if step == 1:
        return (
            f"{symptom}. It is wrong from the first {word} on, so the fault is in the graph "
            "itself, or is state that an earlier sample has left."
        )
    return (
        f"{symptom}. It is right until {word} {step}, so look first at the state that goes from "
        f"one {word} to the next: it may be dropped, reset, or missing from `chain.state`."
    )


def replayed(
    row: Launcher, source: Source, symptom: Symptom, artifact: Path, folder: Path, timeout: float
) -> RowFolders | None:
    """The first wrong call and the one before, which gave it its state, each run on its own.

    Both get the source's own state. That takes one graph, with inputs that the source takes too.
    """
    episode, inspection = row.fixture.episode, row.artifact.inspection if row.artifact else None
    inputs = load_arrays(row.inputs / symptom.sample.file)
    if not (episode and inspection and inspection.inputs and row.fixture.reference == "source"):
        return None
    try:
        calls = calls_made(driver_of(episode), lambda _, arrays: source.run(arrays), inputs)
    except Exception:  # the source is not called as this graph is
        return None
    folders = RowFolders(folder / "run", folder / "fixture", artifact)
    folders.fixture.mkdir()
    fitter = Fitter(source.task, inspection.inputs, calls[0][1], None)
    writer = FixtureWriter(folders.fixture, fitter, SourceReference(source))
    wrong = symptom.result.first_wrong_step or 1
    for number in range(max(wrong - 1, 1), wrong + 1):
        name = f"{symptom.sample.name}, {episode.step} {number} alone"
        writer.add(name, "case", Encoded(calls[number - 1][1]))
    writer.finish(str(source.task_name))
    single = Launcher(row.backend, folders.fixture, artifact, source.checkpoint)
    schedule = [(sample, "first") for sample in single.fixture.samples]
    done = single.run_samples(schedule, folders.run, timeout)
    files.write(folders.run / "run.json", Run(calls=done.calls))
    return folders
