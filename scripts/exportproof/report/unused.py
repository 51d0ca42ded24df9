"""Warnings about the config's keys that had no effect on a row."""

from collections.abc import Sequence

from exportproof.errors import no_effect
from exportproof.records.fixtures import Fixture
from exportproof.records.runs import Run
from exportproof.records.study import UnusedKey
from exportproof.records.verdicts import Parity


def warnings_of(
    keys: Sequence[UnusedKey], fixture: Fixture | None, run: Run | None, parity: Parity
) -> tuple[str, ...]:
    """A row that stopped short may not have come to a key, and so says nothing against it."""
    is_whole = parity.verdict in ("pass", "unchecked")
    holds = {
        None: False,
        "seeded": fixture is None or fixture.seeded,
        "cases": fixture is None or not fixture.seeded,
        "tokens": not is_whole or run is None or bool(run.tokens),
        "probabilities": not is_whole or "max_probability_error" in parity.metrics,
        "agreement": not is_whole or _counts_agreement(parity),
    }
    return tuple(no_effect(key.key, key.reason) for key in keys if not holds[key.unless])


def _counts_agreement(parity: Parity) -> bool:
    outputs = (output for sample in parity.samples for output in sample.outputs)
    return any(o.agreement is not None or o.kl or o.whole_numbers for o in outputs)
