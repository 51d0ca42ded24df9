"""Which steps of a plan are out of date. It reads, and changes nothing."""

from collections.abc import Callable, Iterable, Mapping

from exportproof.cache.store import Receipt, Store
from exportproof.cache.versions import are_installed
from exportproof.engine.dependencies import Dependencies
from exportproof.engine.keys import Keys, input_parts
from exportproof.errors import ExportproofError
from exportproof.hosts.identity import identity
from exportproof.plan.steps import Plan, Step
from exportproof.records import files
from exportproof.records.provenance import Provenance

Holds = Callable[[Step, Receipt, Mapping[str, Provenance]], bool]


def stale_steps(plan: Plan, store: Store) -> list[str]:
    """The ids of the steps that must run, be it only to find their result in the store."""
    keys, host = Keys(store.digests), identity().id
    dependencies = Dependencies(plan, store.digests)

    def holds(step: Step, receipt: Receipt, inputs: Mapping[str, Provenance]) -> bool:
        done = receipt.provenance
        return (
            not done.retry
            and keys.of(step, inputs, host).hash == done.key
            and receipt.folder == step.folder_for(inputs, host)
            and are_installed(done.packages)
            and dependencies.hold(done, step)
        )

    return _failing(plan, store, holds)


def refuse_overtaken(plan: Plan, store: Store, but: str | None = None) -> None:
    """A file may have changed during the run, or a flag such as --touch may have skipped a step."""
    if stale := [step for step in overtaken_steps(plan, store) if step != but]:
        store.visible.withdraw(plan.results)
        raise ExportproofError(
            f"The results are out of date, from {stale[0]} on. Run the workflow again."
        )


def overtaken_steps(plan: Plan, store: Store) -> list[str]:
    """At the end of a run: the steps whose files have changed since, or that never ran.

    An error is a result here. Hosts and packages are left out, as a job may have run on another
    node, or in another environment.
    """
    keys, dependencies = Keys(store.digests), Dependencies(plan, store.digests)

    def holds(step: Step, receipt: Receipt, inputs: Mapping[str, Provenance]) -> bool:
        done = receipt.provenance
        same = (done.settings, done.inputs) == (keys.settings(step), input_parts(step, inputs))
        return same and dependencies.hold(done, step, with_environment=False)

    return _failing(plan, store, holds)


def index_of(steps: Iterable[Step], store: Store) -> bytes:
    """The output of a job that does many steps: the folder of each, and any verdict."""
    index = {}
    for step in steps:
        if receipt := store.receipt(step.id):
            verdict = {n: word for n, word in receipt.provenance.facets.items() if n == "verdict"}
            index[step.name] = {**verdict, "folder": receipt.folder}
    return files.encode(index)


def _failing(plan: Plan, store: Store, holds: Holds) -> list[str]:
    current: dict[str, Provenance] = {}
    for step in plan.steps:
        receipt = store.receipt(step.id)
        if receipt is not None and all(need.step in current for need in step.inputs.values()):
            inputs = {role: current[need.step] for role, need in step.inputs.items()}
            if holds(step, receipt, inputs) and store.shown(receipt):
                current[step.id] = receipt.provenance
    return [step.id for step in plan.steps if step.id not in current]
