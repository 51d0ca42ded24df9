"""What a caller asks of the runner, and the names of the files that they share."""

from dataclasses import dataclass
from typing import Any

REQUEST, SUMMARY, REFUSAL = "request.json", "summary.json", "refusal.txt"


@dataclass(frozen=True)
class Port:
    name: str
    keys: dict[
        str, Any
    ]  # an artifact's, as in a config; a `path` may still be a folder or a repo's


@dataclass(frozen=True)
class Request:
    name: str
    source: str | None
    ports: list[Port]
    keys: dict[str, Any]  # the model's, with `backends` and `timeout`
    settings: str | None = None  # a folder with the config.json of a transformers model in memory
    origin: str | None = None  # what that was loaded from, which has its tokenizer
