"""A model's `probes`: the inputs that are pinned, and the axes that are tied."""

import re

from exportproof.config.problems import ConfigError
from exportproof.config.schema import ProbesConfig
from exportproof.fixtures.specs import ProbeRules, Tie

AXIS = re.compile(r"(.+)\.([0-9]{1,2})")
CONSTANT = re.compile(r"-?[0-9]{1,9}")


def resolve_probes(key: str, config: ProbesConfig) -> ProbeRules:
    ties = tuple(_tie(f"{key}.tie[{index}]", text) for index, text in enumerate(config.tie))
    followers = [tie.axis for tie in ties]
    for index, tie in enumerate(ties):
        if tie.axis in followers[:index] or set(tie.terms) & set(followers[index:]):
            raise ConfigError(
                f"{key}.tie[{index}]",
                "sets an axis twice, or uses one before it is set. Give each axis one rule, "
                "after the rules of the axes that it follows.",
            )
    return ProbeRules(tuple(config.pin), ties)


def _tie(key: str, text: str) -> Tie:
    left, _, right = re.sub(r"\s", "", text).partition("=")
    parts = re.sub(r"(?<=[0-9])-(?=[0-9])", "+-", right).split("+")
    axes = [AXIS.fullmatch(part) for part in (left, *parts) if not CONSTANT.fullmatch(part)]
    found = [(axis[1], int(axis[2])) for axis in axes if axis]
    if len(found) < max(len(axes), 2) or not AXIS.fullmatch(left):
        raise ConfigError(
            key,
            f'is "{text}", which is no rule between axes. Write each as <input>.<position>, as in '
            '"attention_mask.1 = past.2 + 1".',
        )
    return Tie(found[0], tuple(found[1:]), sum(map(int, filter(CONSTANT.fullmatch, parts))))
