"""A user's project in a temporary folder, and two ways to run the workflow on it."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from exportproof.cache.store import Store
from exportproof.config.spelling import read_config
from exportproof.engine.updating import Updater
from exportproof.housekeeping.preparing import prepare
from exportproof.plan.loading import load_plan
from tests.warm.steps import warm_up

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Outcome:
    status: int
    output: str
    computed: list  # (step, name) for each line that the run added to steps.jsonl
    summary: dict | None

    @property
    def kinds(self):
        return {step for step, _ in self.computed}

    @property
    def verdicts(self):
        return {
            f"{r['model']}/{r['artifact']}/{r['backend']}": r["verdict"]
            for r in self.summary["rows"]
        }

    def names(self, kind):
        return {name for step, name in self.computed if step == kind}

    def row(self, name):
        (row,) = (
            r
            for r in self.summary["rows"]
            if f"{r['model']}/{r['artifact']}/{r['backend']}" == name
        )
        return row


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def config(self):
        return self.folder / "config.yaml"

    @property
    def results(self):
        return self.folder / "results"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def case(self, name, **arrays):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(self.folder / name, **arrays)

    def configure(self, models, **settings):
        self.config.write_text(json.dumps({"models": models, "benchmark": False, **settings}))

    def plan(self):
        return load_plan(read_config(self.config), [self.config], self.results.resolve())

    def command(self, *flags, root=ROOT, cores=1):
        places = [
            "--snakefile",
            root / "Snakefile",
            "--configfile",
            self.config,
            "--directory",
            self.folder,
        ]
        last = [*places, "--cores", cores]
        return [sys.executable, "-m", "snakemake", *flags, *map(str, last)]

    def snakemake(self, *flags, root=ROOT, env=None, timeout=500, cores=1):
        """As a user runs it: every step starts a process of its own."""
        before = len(self.steps())
        done = subprocess.run(
            self.command(*flags, root=root, cores=cores),
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )
        return self._outcome(done.returncode, done.stdout, before)

    def compute(self):
        """The same steps, keys and store without Snakemake, and several times faster.

        On Linux, steps fork from this process, and find what the tests have imported loaded.
        """
        before, log = len(self.steps()), self.update()
        outcome = self._outcome(1, log.read_text(errors="replace"), before)
        assert outcome.summary is not None, outcome.output
        outcome.status = int(not outcome.summary["passed"])
        return outcome

    def update(self, kinds=None):
        """Bring the steps of some kinds up to date in forks of this process. Returns their log."""
        plan = self.plan()
        warm_up(plan)
        stale = prepare(plan, Store(plan.results))
        log = self.folder / "steps.log"
        log.write_text("")
        with contextlib.chdir(self.folder):
            updater = Updater(plan, log)
            for step in plan.steps:
                if step.id in stale and step.kind in (kinds or [step.kind]):
                    updater.update(step)
        return log

    def steps(self):
        file = self.results / "steps.jsonl"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def _outcome(self, status, output, before):
        computed = [(line["step"], line["name"]) for line in self.steps()[before:]]
        file = self.results / "summary.json"
        return Outcome(
            status, output, computed, json.loads(file.read_text()) if file.exists() else None
        )
