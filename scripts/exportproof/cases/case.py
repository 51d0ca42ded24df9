"""One of the user's examples, as it was read and before any task looks at it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Case:
    """A text, a file, or a JSON object, with an optional label."""

    name: str  # unique among a model's cases; any text
    text: str | None = None
    audio: Path | None = None
    image: Path | None = None
    tensors: Path | None = None  # an .npz, .npy or .safetensors file
    label: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # every other column or key
    origin: str = ""  # for messages: "reviews.csv, line 4"
    warnings: tuple[str, ...] = ()  # what was guessed or left out in reading its file or folder
    # Not public. Where a part came from, if not from a column of its name: {"text": "sentence"}
    columns: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.audio, self.image, self.tensors) if path is not None]
