"""Bring one step up to date: find its result in the store, or compute and commit it."""

import json
import shutil
import sys
import time
from pathlib import Path

from exportproof.cache.digests import digest_of, files_under, hash_file
from exportproof.cache.keys import Key, Keys, result_digest
from exportproof.cache.store import Receipt, Store
from exportproof.cache.versions import version
from exportproof.config.plan import Plan, Step
from exportproof.errors import ExportproofError
from exportproof.privacy import clean_records, without_secrets
from exportproof.records.provenance import Provenance
from exportproof.steps.isolation import Outcome, compute
from exportproof.steps.job import Job
from exportproof.timing.identity import identity

# These report on broken steps. The others have nothing to work on, and pass the error along.
TOLERANT = {"parity", "diagnose", "benchmark", "summary"}
# These put the time limit on each backend process that they start.
SELF_TIMED = {"benchmark", "qualify"}
# These take a moment, so nothing is printed when they start.
QUICK = {"parity", "summary"}


class Runner:
    def __init__(self, plan: Plan, log: Path):
        self.plan, self.log = plan, log
        self.store = Store(plan.results)
        self.keys = Keys(self.store.digests)

    def update(self, step: Step) -> Provenance:
        inputs, key = self._key(step)
        # The first lock keeps out a job that a killed run left behind; the second, a twin.
        with self.store.lock(digest_of(step.id)), self.store.lock(key.hash):
            done = self._stored(step, key) or self._compute(step, key, inputs)
            folder = step.folder_for(_provenances(inputs), identity().id)
            self.store.show(step.id, Receipt(folder, done))
        return done

    def must_compute(self, step: Step) -> bool:
        inputs, key = self._key(step)
        return self._stored(step, key) is None and _without_work(step, inputs) is None

    def _key(self, step: Step) -> tuple[dict[str, Receipt], Key]:
        inputs = {role: self._receipt(need.step) for role, need in step.inputs.items()}
        return inputs, self.keys.of(step, _provenances(inputs), identity().id)

    def _stored(self, step: Step, key: Key) -> Provenance | None:
        done = None if step.kind in self.plan.forced else self.store.find(key.hash)
        return done if done and not done.retry and self.keys.still_holds(done, step) else None

    def _receipt(self, step_id: str) -> Receipt:
        receipt = self.store.receipt(step_id)
        if receipt is None:
            raise ExportproofError(f"The step {step_id} has not run. Run the workflow again.")
        return receipt

    def _compute(self, step: Step, key: Key, inputs: dict[str, Receipt]) -> Provenance:
        job = Job(
            self.store.scratch(key.hash),
            inputs,
            self.plan.results,
            self.plan.project,
            self.plan.timeout,
        )
        outcome = _without_work(step, inputs) or self._work(step, job)
        if outcome.error:
            shutil.rmtree(job.out, ignore_errors=True)
            job.out.mkdir()
        private = (self.plan.results, self.plan.project)
        clean_records(job.out, *private)
        files = {
            name: outcome.digests.get(name) or hash_file(job.out / name)
            for name in files_under(job.out)
        }
        error = outcome.error and without_secrets(outcome.error, *private)
        provenance = Provenance(
            step=step.kind,
            key=key.hash,
            digest=result_digest(files, error),
            files=files,
            inputs=key.inputs,
            packages=key.packages | {name: version(name) for name in outcome.packages},
            settings=key.settings,
            host=key.host,
            error=error,
            retry=outcome.retry,
            facets=outcome.facets,
            watched=self.keys.watched(map(Path, outcome.files), step),
        )
        self.store.commit(job.out, provenance)
        return provenance

    def _work(self, step: Step, job: Job) -> Outcome:
        title = f"{step.kind:<10} {step.name.replace('/', ' / ')}"
        if step.kind not in QUICK:
            print(f"{title} …", file=sys.stderr)
        timeout: float | None = self.plan.timeout
        if step.kind in SELF_TIMED:
            timeout = None
        elif step.kind in QUICK:
            timeout = max(self.plan.timeout, 600)
        started = time.monotonic()
        outcome = compute(step, job, self.log, timeout)
        seconds = round(time.monotonic() - started, 3)
        with (self.plan.results / "steps.jsonl").open("ab", buffering=0) as steps:
            steps.write(
                json.dumps({"step": step.kind, "name": step.name, "seconds": seconds}).encode()
                + b"\n"
            )
        with self.log.open("a") as log:
            print(f"{title}: {outcome.error or 'done'} ({seconds:.1f} s)", file=log)
        if outcome.error:
            print(f"{title}: error after {seconds:.1f} s (see {self.log})", file=sys.stderr)
        elif step.kind != "summary":
            print(f"{title}: {outcome.facets.get('verdict', f'{seconds:.1f} s')}", file=sys.stderr)
        return outcome


def _provenances(inputs: dict[str, Receipt]) -> dict[str, Provenance]:
    return {role: receipt.provenance for role, receipt in inputs.items()}


def _without_work(step: Step, inputs: dict[str, Receipt]) -> Outcome | None:
    if step.kind == "diagnose" and not inputs["parity"].provenance.facets.get("doubt"):
        return Outcome()
    errors = (receipt.provenance.error for receipt in inputs.values())
    if step.kind not in TOLERANT and (error := next(filter(None, errors), None)):
        return Outcome(error)
    return None
