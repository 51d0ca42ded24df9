"""The worker that takes a port to one token of a text, and keeps each graph's last call."""

from pathlib import Path

from exportproof.arrays import Arrays, load_arrays, save_arrays
from exportproof.workers.assignment import Assignment, serve


def last_calls(row: Assignment, inputs: str, folder: str, optimise: bool) -> str:
    """Saves each call's inputs, with the state before it, and its outputs. Names the last graph."""
    port, calls = row.open(optimise=optimise), dict[str, tuple[Arrays, Arrays]]()

    def call(graph: str, arrays: Arrays) -> Arrays:
        calls.pop(graph, None)
        calls[graph] = {**arrays, **port.sessions[graph].state()}, port.call(graph, arrays)
        return calls[graph][1]

    port.driver(call, load_arrays(Path(inputs)))
    for graph, (given, outputs) in calls.items():
        save_arrays(Path(folder, f"{graph}.in.npz"), given)
        save_arrays(Path(folder, f"{graph}.out.npz"), outputs)
    return list(calls)[-1]


if __name__ == "__main__":
    serve(last_calls)
