"""Bring one step up to date: find its result in the store, or compute and commit it."""

import dataclasses
import json
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from exportproof.cache.digests import digest_of, files_under, hash_file
from exportproof.cache.origins import result_digest
from exportproof.cache.store import Receipt, Store
from exportproof.cache.versions import are_installed, version
from exportproof.engine import progress
from exportproof.engine.dependencies import Dependencies
from exportproof.engine.disks import FullDiskError, is_full
from exportproof.engine.disturbances import beyond_key, changed_files
from exportproof.engine.isolation import Outcome, compute
from exportproof.engine.keys import Key, Keys
from exportproof.errors import FULL_DISK, NO_MEMORY, ExportproofError
from exportproof.hosts.identity import identity
from exportproof.plan.steps import Plan, Step
from exportproof.privacy import clean_records, without_secrets
from exportproof.records.provenance import Provenance
from exportproof.steps.job import Job


class Updater:
    def __init__(
        self,
        plan: Plan,
        log: Path,
        is_kept: bool = True,
        threads: int = 1,
        assumed: Mapping[str, Receipt] | None = None,
    ):
        """The results and the log are not kept if they go when this process ends.

        `assumed` stands in for steps that are not done. What rests on it is stored, but not shown.
        """
        self.plan, self.log, self.is_kept, self.threads = plan, log, is_kept, threads
        self.store, self.assumed = Store(plan.results), assumed or {}
        self._forecast: Path | None = None

    def update(self, step: Step, forecast: Path | None = None) -> Provenance:
        """A step whose files changed under it has a result of nothing certain, and runs again."""
        self._forecast = forecast
        # This lock keeps out a job that a killed run left behind; that on the key, a twin.
        with self.store.lock(digest_of(step.id)):
            done = self._attempt(step, is_last=False) or self._attempt(step, is_last=True)
        assert done is not None
        return done

    def must_compute(self, step: Step) -> bool:
        inputs, key = self._key(step)
        return self._stored(step, key) is None and _without_work(step, inputs) is None

    def _attempt(self, step: Step, is_last: bool) -> Provenance | None:
        with self.store.digests.stamping() as stamps:
            inputs, key = self._key(step)
        with self.store.lock(key.hash):
            done = self._stored(step, key) or self._compute(step, key, inputs, stamps, is_last)
            if done and not self.assumed:
                folder = step.folder_for(_provenances(inputs), identity().id)
                self.store.show(step.id, Receipt(folder, done))
        return done

    def _key(self, step: Step) -> tuple[dict[str, Receipt], Key]:
        inputs = {role: self._receipt(need.step) for role, need in step.inputs.items()}
        keys = Keys(self.store.digests, with_code=self.is_kept)
        return inputs, keys.of(step, _provenances(inputs), identity().id)

    def _stored(self, step: Step, key: Key) -> Provenance | None:
        done = None if step.job in self.plan.forced else self.store.find(key.hash)
        if done is None or done.retry or not are_installed(done.packages):
            return None
        return done if Dependencies(self.plan, self.store.digests).hold(done, step) else None

    def _receipt(self, step_id: str) -> Receipt:
        receipt = self.assumed.get(step_id) or self.store.receipt(step_id)
        if receipt is None:
            raise ExportproofError(f"The step {step_id} has not run. Run the workflow again.")
        return receipt

    def _compute(
        self,
        step: Step,
        key: Key,
        inputs: dict[str, Receipt],
        stamps: dict[str, str],
        is_last: bool,
    ) -> Provenance | None:
        """None if it must be tried again. `stamps` are those of the files in the key."""
        job = Job(
            self.store.scratch(key.hash),
            inputs,
            self.plan.results,
            self.plan.project,
            self.plan.timeout,
            self.threads,
            self._forecast,
        )
        outcome = _without_work(step, inputs) or self._work(step, job)
        private = (self.plan.results, self.plan.project)
        messages = " ".join([outcome.error] if outcome.error else clean_records(job.out, *private))
        if FULL_DISK in messages or (outcome.error and is_full(job.out)):
            shutil.rmtree(job.out, ignore_errors=True)
            raise FullDiskError(self.plan.results)
        seen = beyond_key(outcome.seen, job)
        watched, searched = Dependencies(self.plan, self.store.digests).record(seen, step)
        changed = changed_files(seen, stamps)
        if not changed and self._key(step)[1] != key:
            changed = ["a file that the config names"]
        if not is_last and (unsteady := [*changed, *seen.rewritten, *seen.created]):
            progress.ended(progress.title_of(step), f"again, as {Path(unsteady[0]).name} changed")
            shutil.rmtree(job.out, ignore_errors=True)
            return None
        if changed:
            outcome = Outcome(
                f"{Path(changed[0]).name} changed while the {step.kind} step ran, twice over. "
                "Run the workflow again when nothing writes to it.",
                retry=True,
            )
        elif seen.rewritten or NO_MEMORY in messages:
            outcome = dataclasses.replace(outcome, retry=True)
        if outcome.error:
            watched, searched = {}, ()
            shutil.rmtree(job.out, ignore_errors=True)
            job.out.mkdir()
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
            packages=key.packages | {name: version(name) for name in seen.packages},
            settings=key.settings,
            host=key.host,
            error=error,
            retry=outcome.retry,
            facets=outcome.facets,
            watched=watched,
            searched=searched,
        )
        self.store.commit(job.out, provenance)
        return provenance

    def _work(self, step: Step, job: Job) -> Outcome:
        title = progress.title_of(step)
        progress.started(title, step.traits.is_quick)
        timeout: float | None = self.plan.timeout
        if step.traits.workers:
            timeout = None
        elif step.traits.is_quick:
            timeout = max(self.plan.timeout, 600)
        started = time.monotonic()
        try:
            outcome = compute(step, job, self.log, timeout)
        except KeyboardInterrupt:
            self._log(f"{title}: stopped by Ctrl-C ({time.monotonic() - started:.1f} s)")
            raise
        if FULL_DISK in (outcome.error or ""):
            return outcome
        seconds = round(time.monotonic() - started, 3)
        with (self.plan.results / "steps.jsonl").open("ab", buffering=0) as steps:
            steps.write(
                json.dumps({"step": step.kind, "name": step.name, "seconds": seconds}).encode()
                + b"\n"
            )
        self._log(f"{title}: {outcome.error or 'done'} ({seconds:.1f} s)")
        if outcome.error:
            see = f" (see {self.log})" if self.is_kept else ""
            progress.ended(title, f"error after {seconds:.1f} s{see}")
        else:
            said = outcome.facets.get("verdict", f"{seconds:.1f} s")
            progress.ended(title, None if step.kind == "summary" else said)
        return outcome

    def _log(self, line: str) -> None:
        with self.log.open("a") as log:
            print(line, file=log)


def _provenances(inputs: dict[str, Receipt]) -> dict[str, Provenance]:
    return {role: receipt.provenance for role, receipt in inputs.items()}


def _without_work(step: Step, inputs: dict[str, Receipt]) -> Outcome | None:
    if (need := step.traits.only_if) and not inputs[need[0]].provenance.facets.get(need[1]):
        return Outcome()
    errors = (receipt.provenance.error for receipt in inputs.values())
    if not step.traits.reports_errors and (error := next(filter(None, errors), None)):
        return Outcome(error)
    return None
