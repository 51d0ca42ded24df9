"""Generation: a prompt, and then one token at a time through the port's own cache."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from exportproof.arrays import Array, Arrays
from exportproof.drivers.protocol import CallGraph, Driver
from exportproof.errors import ExportproofError
from exportproof.parts import MAIN
from exportproof.records.fixtures import FORCED, Episode

# A sample has the source's own inputs, FORCED, and these.
FREE = "free_tokens"  # how many tokens the port may then choose for itself; 0 for none
PIECE = "piece"  # how many tokens of the prompt go into one call; 0 for as many as fit
# Its result: [batch, steps, vocabulary] for the forced tokens, and the tokens of the free run.
LOGITS, TOKENS = "logits", "tokens"


@dataclass(frozen=True)
class Turn:
    """One call's tokens, after all that the port has had. A decoder's inputs follow from it."""

    tokens: Array
    mask: Array  # over the past and these
    past: int

    def positions(self) -> Array:
        return (self.mask.cumsum(1) - 1).clip(0)[:, self.past :]

    def causal_mask(self) -> Array:
        hidden = np.full((self.tokens.shape[1], self.mask.shape[1]), -np.inf, np.float16)
        return np.triu(hidden, self.past + 1)[None, None]


ROLES: dict[str, Callable[[Turn], Array]] = {
    "new tokens": lambda turn: turn.tokens,
    "mask": lambda turn: turn.mask,
    "positions": Turn.positions,
    "causal mask": Turn.causal_mask,
    "cache positions": lambda turn: np.arange(turn.past, turn.mask.shape[1]),
    "has a past": lambda turn: np.array([turn.past > 0]),
    "logits to keep": lambda turn: np.array(1),
}


@dataclass(frozen=True)
class Generation(Driver):
    step = "token"

    # By graph and input: a role, one of the sample's inputs, or an output of an earlier call.
    graphs: Mapping[str, Mapping[str, str]]
    encoder: str | None = None
    first: str = MAIN  # the graph that takes the start of the prompt
    later: str = MAIN
    cache: Literal["inputs", "state", "none"] = "state"
    # The outputs that are its cache, each with its shape when empty, less the batch axis.
    empty: Mapping[str, Sequence[int]] = field(default_factory=dict)
    fixed: Sequence[str] = ()  # those of cross-attention, which only the first call gives
    most: Mapping[str, int] = field(default_factory=dict)  # tokens a call, where a graph limits it
    least: int = 1  # a graph with no cache gets padding up to this length
    logits: str = LOGITS
    ends: Sequence[int] = ()  # the tokens that end a text
    banned: Sequence[int] = ()  # those that are never chosen
    banned_first: Sequence[int] = ()

    def __call__(
        self, call: CallGraph, inputs: Arrays, reset: Callable[[], None] = lambda: None
    ) -> Arrays:
        forced, given = inputs[FORCED], self.encoded(call, inputs)
        talk, steps = Conversation(self, call, given), []
        for step in range(forced.shape[1]):
            steps.append(talk.feed(forced[:, step - 1 : step]) if step else talk.start())
        logits = np.stack(steps, 1)
        # For as long as it would choose the source's tokens, the forced run is the free one.
        tokens = [self.choice(scores, step) for step, scores in enumerate(logits[0])]
        if not inputs[FREE]:
            return {LOGITS: logits}
        if tokens != forced[0].tolist():
            reset()
            tokens = self._free(Conversation(self, call, given), int(inputs[FREE]))
        return {LOGITS: logits, TOKENS: np.array(tokens)}

    def record(self) -> Episode:
        return Episode("generation", self.step, dataclasses.asdict(self), (TOKENS,), generates=True)

    def encoded(self, call: CallGraph, inputs: Arrays) -> dict[str, Array]:
        """The sample's inputs, and the encoder's outputs as `graph/name`."""
        if self.encoder is None:
            return dict(inputs)
        wires = self.graphs[self.encoder]
        outputs = call(self.encoder, {name: inputs[value] for name, value in wires.items()})
        return {**inputs, **{f"{self.encoder}/{name}": array for name, array in outputs.items()}}

    def choice(self, scores: Array, step: int) -> int:
        if banned := [*self.banned, *(() if step else self.banned_first)]:
            scores = scores.copy()
            scores[[token for token in banned if token < len(scores)]] = -np.inf
        return int(scores.argmax())

    def _free(self, talk: "Conversation", most: int) -> list[int]:
        tokens = [self.choice(talk.start()[0], 0)]
        while len(tokens) < most and tokens[-1] not in self.ends:
            tokens.append(self.choice(talk.feed(np.array([tokens[-1:]]))[0], len(tokens)))
        return tokens


def prompt_name(inputs: Mapping[str, object]) -> str:
    """The input that the generated tokens go on from."""
    return "decoder_input_ids" if "decoder_input_ids" in inputs else "input_ids"


class Conversation:
    """One text in the making: its tokens so far, and the cache that has come back for them."""

    def __init__(self, driver: Generation, call: CallGraph, given: Arrays):
        self.driver, self.call, self.values = driver, call, dict(given)
        name = prompt_name(given)
        self.prompt, self.history = given[name], given[name][:, :0]
        self.mask = given["attention_mask"] if name == "input_ids" else np.ones_like(self.prompt)
        for output, shape in driver.empty.items():
            self.values[output] = np.zeros((len(self.prompt), *shape), np.float32)

    def start(self) -> Array:
        """Feed the prompt. Like `feed`, it gives the scores of the next token, for each row."""
        length = self.prompt.shape[1]
        piece = length if self.driver.cache == "none" else int(self.values[PIECE]) or length
        while True:
            done = self.history.shape[1]
            size = min(piece, self.driver.most.get(self._graph, piece))
            scores = self.feed(self.prompt[:, done : done + size])
            if done + size >= length:
                return scores

    def feed(self, tokens: Array) -> Array:
        graph, past = self._graph, self.history.shape[1]
        self.history = np.concatenate([self.history, tokens], 1)
        end, last = self.history.shape[1], -1
        if end > self.mask.shape[1]:
            self.mask = np.concatenate([self.mask, np.ones_like(tokens)], 1)
        turn = Turn(tokens, self.mask[:, :end], past)
        if self.driver.cache == "none":
            padding = (0, 0), (0, max(self.driver.least - end, 0))
            turn = Turn(np.pad(self.history, padding), np.pad(turn.mask, padding), 0)
            last -= padding[1][1]
        inputs = {
            name: ROLES[value](turn) if value in ROLES else self.values[value]
            for name, value in self.driver.graphs[graph].items()
        }
        outputs = self.call(graph, inputs)
        for name in self.driver.empty:
            if name in outputs and not (past and name in self.driver.fixed):
                self.values[name] = outputs[name]
        return self._scores(outputs, last)

    @property
    def _graph(self) -> str:
        return self.driver.later if self.history.shape[1] else self.driver.first

    def _scores(self, outputs: Arrays, position: int) -> Array:
        name = self.driver.logits if self.driver.logits in outputs else next(iter(outputs), "")
        logits = outputs.get(name, np.zeros(()))
        if logits.ndim not in (2, 3) or len(logits) != len(self.prompt):
            raise ExportproofError(
                f'Its output "{name}" has the shape {list(logits.shape)}, where logits of '
                "[batch, tokens, vocabulary] or [batch, vocabulary] are needed."
            )
        # Copied, which lets go of the other positions' logits.
        return np.array(logits[:, position] if logits.ndim == 3 else logits, np.float32)
