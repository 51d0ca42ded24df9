"""One row's fixture, run and diagnosis in this process, without the steps around them."""

import shutil

from exportproof import registry
from exportproof.arrays import save_arrays
from exportproof.backends.loading import open_session, read_inputs
from exportproof.diagnose.rows import FailingRow
from exportproof.exporting.conversion import exportables
from exportproof.exporting.specs import Conversion
from exportproof.fixtures.building import build_fixture
from exportproof.fixtures.references import SourceReference
from exportproof.fixtures.specs import Cases, FixtureSpec, Inputs
from exportproof.judge.rows import RowFolders
from exportproof.parts import MAIN
from exportproof.records import files
from exportproof.records.artifacts import Artifact, ExportOptions
from exportproof.records.runs import BackendOptions, Call, Run
from exportproof.workers.launcher import Launcher
from exportproof.workers.specs import BackendSpec


class Bench:
    def __init__(self, project, source, cases="plain"):
        self.source, self.folder = source, project.folder / "artifact"
        self.folders = RowFolders(project.folder / "run", project.folder / "fixture", self.folder)
        self.inputs = Inputs(Cases(project.folder / cases), None)
        conversion = Conversion(source.spec, self.inputs, ExportOptions(), False)
        self.exportable = exportables(source, conversion)[MAIN]
        self.example = self.exportable.example
        self.folder.mkdir()

    def run(
        self, path, precision="fp32", runtime=None, dtype="float32", spoil=lambda values: values
    ):
        format = registry.format_of(path.name)
        inspection = registry.FORMATS[format].part("inspection").inspect(path)
        artifact = Artifact(format, precision, path.name, inspection=inspection)
        files.write(self.folder / "artifact.json", artifact)
        for folder in (self.folders.fixture, self.folders.run / "outputs"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        spec, reference = (
            FixtureSpec(self.source.spec, self.inputs),
            SourceReference(self.source),
        )
        build_fixture(spec, self.source, inspection.inputs, reference, self.folders.fixture)

        options = BackendOptions.of(runtime or registry.FORMATS[format].runtime, dtype=dtype)
        row = Launcher(BackendSpec(options), self.folders.fixture, self.folder, None)
        session, calls = open_session(row.port, options), []
        for sample in row.fixture.samples:
            outputs = session.run(read_inputs(row.inputs / sample.file, row.feeds()))
            outputs = {name: spoil(values) for name, values in outputs.items()}
            save_arrays(self.folders.run / "outputs" / sample.file, outputs)
            calls.append(Call(sample.name, "first", sample.file))
        files.write(self.folders.run / "run.json", Run("native", calls=tuple(calls)))
        return options

    def diagnosis(self, runtime, dtype="float32"):
        backend = BackendSpec(BackendOptions.of(runtime, dtype=dtype))
        return FailingRow(backend, {}, self.folders, self.source, 120).diagnosis(self.folder)

    def diagnose(self, path, *arguments, **keywords):
        options = self.run(path, *arguments, **keywords)
        return self.diagnosis(options.runtime, options.dtype)
