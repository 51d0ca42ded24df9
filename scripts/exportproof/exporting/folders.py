"""The files that make up one port of a model that generates, by the names that exporters use."""

import re
from collections.abc import Collection

from exportproof.parts import DECODER, ENCODER, WITH_PAST
from exportproof.registry import format_of

PART = re.compile(
    r"(?P<part>encoder|decoder_with_past|decoder)(?P<model>_model)?(?P<merged>_merged)?"
    r"(?P<variant>[_-][^.]+)?(?P<suffix>\.\w+)"
)
PREFERRED = ("model", "decoder_model_merged", "decoder_model", "decoder")


def ports_among(names: Collection[str]) -> list[str]:
    """The files that each stand for a port: all graphs but those that only go with a decoder."""
    graphs = sorted(name for name in names if format_of(name) and not name.startswith("."))
    return [n for n in graphs if not (part := PART.fullmatch(n)) or part["part"] == DECODER]


def main_port(names: Collection[str], precision: str | None = None) -> str | None:
    """The one that a folder stands for, unless that is unclear."""
    ports = ports_among(names)
    plain = [name for stem in PREFERRED for name in ports if name.rpartition(".")[0] == stem]
    # Whoever names a lower precision is more likely to mean one of the variants.
    if plain and (precision in (None, "fp32") or len(plain) == len(ports)):
        return plain[0]
    return ports[0] if len(ports) == 1 else None


def graph_files(name: str, beside: Collection[str]) -> dict[str, str]:
    """By graph, the files of the port that one belongs to. Empty if it is a port on its own."""
    if (own := PART.fullmatch(name)) is None:
        return {}
    model, variant, suffix = own["model"] or "", own["variant"] or "", own["suffix"]
    merged = f"{DECODER}{model}_merged{variant}{suffix}"
    wanted = {part: f"{part}{model}{variant}{suffix}" for part in (ENCODER, DECODER, WITH_PAST)}
    if own["merged"] or (own["part"] == ENCODER and merged in beside):
        wanted = {ENCODER: wanted[ENCODER], DECODER: merged}
    if wanted[ENCODER] not in beside:  # a quantised decoder often goes with the plain encoder
        wanted[ENCODER] = f"{ENCODER}{model}{suffix}"
    found = {part: file for part, file in wanted.items() if file in beside}
    return found if DECODER in found and len(found) > 1 else {}
