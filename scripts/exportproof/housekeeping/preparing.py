"""Make results/ ready for a run, whose caller holds the lock on it."""

from exportproof.cache.store import Store
from exportproof.engine.survey import stale_steps
from exportproof.errors import ExportproofError
from exportproof.housekeeping.obstacles import refuse_obstacles
from exportproof.housekeeping.retiring import bring_back, places_used, retire
from exportproof.plan.steps import Plan


def prepare(plan: Plan, store: Store, runs_anyway: bool = False) -> list[str]:
    """The ids of the steps that must run."""
    try:
        for step in plan.steps:
            store.mend(step.id)
        used = places_used(plan, store)
        refuse_obstacles(plan, store, used)
        store.root.mkdir(parents=True, exist_ok=True)
        retire(plan, store, used)
        bring_back(plan, store)
        stale = stale_steps(plan, store)
        if stale or runs_anyway:
            store.visible.withdraw(plan.results)  # so that no kill can leave an old pass behind
    except OSError as error:
        place = error.filename or plan.results
        raise ExportproofError(f"{place} cannot be used: {error.strerror}.") from None
    return stale
