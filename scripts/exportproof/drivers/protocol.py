"""What a driver provides, and the one that nearly every model has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from exportproof import parts
from exportproof.arrays import Arrays
from exportproof.parts import MAIN
from exportproof.records.fixtures import Episode

CallGraph = Callable[[str, Arrays], Arrays]  # from a graph's name and its inputs to its outputs


@dataclass(frozen=True)
class Driver:
    """One call of one graph. Others make many, and stack each output over their steps."""

    step: ClassVar[str] = ""  # the word for one of those
    once: Sequence[str] = field(default=(), kw_only=True)  # graphs that only the first step calls

    def __call__(
        self, call: CallGraph, inputs: Arrays, reset: Callable[[], None] = lambda: None
    ) -> Arrays:
        """`reset` makes the port forget its state, for a driver that starts over."""
        return call(MAIN, inputs)

    def record(self) -> Episode | None:
        """What a fixture stores of it, which for a single call is nothing."""
        return None


single_call = Driver()


def driver_of(episode: Episode | None) -> Driver:
    if episode is None:
        return single_call
    module = parts.module(f"drivers.{episode.driver}")
    return getattr(module, episode.driver.capitalize())(**episode.settings)


def calls_made(driver: Driver, call: CallGraph, inputs: Arrays) -> list[tuple[str, Arrays]]:
    """Every call of one episode: its graph, and its inputs."""
    calls = []

    def noted(graph: str, arrays: Arrays) -> Arrays:
        calls.append((graph, arrays))
        return call(graph, arrays)

    driver(noted, inputs)
    return calls
