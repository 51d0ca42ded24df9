"""The reference with its ties broken as the port broke them.

The fixture ran the source with its tied values in other orders. An entry, such as a detection's
score, box and label together, may stand in any place where one of those runs has a tie of it,
and no more often than one run has it. Nothing else is excused.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.judge.metrics import as_real, signal_rms


def nearest_reference(reference: Arrays, others: Sequence[Arrays], port: Arrays) -> Arrays:
    names = [n for n, a in reference.items() if n in port and port[n].shape == a.shape and a.size]
    alike = (o for o in others if all(n in o and o[n].shape == reference[n].shape for n in names))
    runs = [reference, *alike]
    stacks = {name: np.stack([np.atleast_1d(run[name]) for run in runs]) for name in names}
    depth = min(filter(None, map(_depth, stacks.values())), default=1)
    together = defaultdict(list)
    for name, stack in stacks.items():
        together[stack.shape[1 : depth + 1]].append(name)

    nearest = dict(reference)
    for leading, group in together.items():
        shape = (int(np.prod(leading[:-1])), leading[-1], -1)  # rankings, places, an entry's values
        ours, theirs = [], []
        for name in group:
            scale = signal_rms(reference[name]) or 1.0
            ours.append(_comparable(stacks[name], scale).reshape(len(runs), *shape))
            theirs.append(_comparable(port[name], scale).reshape(shape))
        entries, wanted = np.concatenate(ours, -1), np.concatenate(theirs, -1)
        for name in group:
            nearest[name] = reference[name].copy()
        for row in range(shape[0]):
            for place, (run, source) in _choices(entries[:, row], wanted[row]):
                for name in group:
                    given = stacks[name][run].reshape(shape)[row, source]
                    nearest[name].reshape(shape)[row, place] = given
    return nearest


def _depth(stack: Array) -> int | None:
    """How many leading axes lead to an entry: the fewest at which entries change places."""
    for depth in range(1, stack.ndim):
        rows = stack.reshape(
            len(stack), -1, stack.shape[depth], int(np.prod(stack.shape[depth + 1 :]))
        )
        for first, *others in rows.swapaxes(0, 1):
            known = {entry.tobytes() for entry in first}
            moved = (other[(other != first).any(-1)] for other in others)
            if any(entry.tobytes() in known for entries in moved for entry in entries):
                return depth
    return None


def _choices(runs: Array, port: Array) -> Iterator[tuple[int, tuple[int, int]]]:
    """For each place of one ranking that a tie decides: the run and place of its entry."""
    for places in _tied_places(runs):
        found = {runs[run, at].tobytes(): (run, at) for run in range(len(runs)) for at in places}
        left: Counter[bytes] = Counter()
        for entries in runs:
            left |= Counter(entries[at].tobytes() for at in places)
        keys, pool = list(found), np.stack([runs[origin] for origin in found.values()])
        counts = np.array([left[key] for key in keys])
        for place in places:
            gaps = np.where(counts > 0, np.square(pool - port[place]).sum(1), np.inf)
            best = int(gaps.argmin())
            counts[best] -= 1
            yield place, found[keys[best]]


def _tied_places(runs: Array) -> list[list[int]]:
    """The sets of places that entries move among."""
    groups: list[tuple[list[int], set[bytes]]] = []
    for place in np.flatnonzero((runs != runs[0]).any((0, 2))).tolist():
        places, entries = [place], {entry.tobytes() for entry in runs[:, place]}
        for joined in [group for group in groups if not entries.isdisjoint(group[1])]:
            groups.remove(joined)
            places, entries = joined[0] + places, joined[1] | entries
        groups.append((places, entries))
    return [places for places, _ in groups]


def _comparable(values: Array, scale: float) -> Array:
    """Finite and of one size, so that no output drowns another. The judge sees the real values."""
    return np.nan_to_num(as_real(values) / scale).clip(-1e30, 1e30)
