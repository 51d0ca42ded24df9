"""A config file as a tree of bounded size, whose scalars remember how they were typed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from exportproof.cases.entries import excerpt
from exportproof.cases.limits import MAX_NESTING, MAX_TEXT_BYTES, MIB
from exportproof.cases.objects import without_repeats
from exportproof.errors import ExportproofError

MAX_REPEATED = 100_000  # values that aliases and merge keys may add
CHARACTERS_PER_VALUE = 100  # a long text counts as several values
TOO_DEEP = f"values are nested deeper than the limit of {MAX_NESTING} levels. Flatten them"
HINTS = {  # for what an editor hides, or a web page adds
    "\t": " Use spaces, and no tabs.",
    "\xa0": " There is a no-break space here, or in the line above. Type a plain one.",
    "```": " Remove the lines with ```.",
}
CONVERTED = ("null", "bool", "int", "float", "timestamp")  # YAML's tags for what is not text


@dataclass(frozen=True)
class Scalar:
    """Such as `1.10`, which is a name in one place and a number in another."""

    text: str
    value: Any = field(compare=False)


def read_document(file: Path) -> dict[Any, Any]:
    """As JSON or else as YAML, which is the order in which Snakemake tries them."""
    try:
        with file.open(encoding="utf-8-sig") as opened:  # Snakemake takes nothing else
            text = opened.read(MAX_TEXT_BYTES + 1)
        if len(text) > MAX_TEXT_BYTES:
            raise ValueError(f"larger than the limit of {MAX_TEXT_BYTES // MIB} MiB for a config")
        content = _parse(text)
        check_size(content)
    except OSError as error:
        raise ExportproofError(f"{file}: cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        raise ExportproofError(f"{file.name}{_invalid(error, text)}") from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise ExportproofError(f"{file.name}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ExportproofError(f"{file.name}: {TOO_DEEP}.") from None
    except ValueError as error:
        raise ExportproofError(f"{file.name}: {error}.") from None
    if not isinstance(content, dict):
        raise ExportproofError(f"{file.name}: holds no settings. It starts with `models:`.")
    return content


def check_size(root: object) -> None:
    """Raise ValueError unless YAML's nodes, or the values made of them, can be written out."""
    seen: set[int] = set()
    repeated = 0

    def visit(value: object, above: tuple[int, ...], again: bool) -> None:
        nonlocal repeated
        if id(value) in above:
            raise ValueError("an alias is inside the value that it stands for. Write it out")
        if (children := _children(value)) and len(above) == MAX_NESTING:
            raise ValueError(TOO_DEEP)
        if children or isinstance(value, yaml.Node):  # Python shares small values by itself
            again |= id(value) in seen
            seen.add(id(value))
        if again:
            text = value.value if isinstance(value, yaml.ScalarNode) else ""
            repeated += 1 + len(text) // CHARACTERS_PER_VALUE
        if repeated > MAX_REPEATED:
            raise ValueError(
                f"its aliases repeat more than the limit of {MAX_REPEATED:,} values. Use fewer"
            )
        for child in children:
            visit(child, (*above, id(value)), again)

    visit(root, (), False)


def _children(value: object) -> list[Any]:
    if isinstance(value, yaml.MappingNode):
        return [node for pair in value.value for node in pair]
    if isinstance(value, yaml.SequenceNode):
        return value.value
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _invalid(error: yaml.MarkedYAMLError, text: str) -> str:
    problem = f": not valid YAML: {error.problem}."
    if error.problem_mark is None:
        return problem
    line = error.problem_mark.line
    near = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
    return f", line {line + 1}{problem}" + next(
        (h for sign, h in HINTS.items() if sign in near), ""
    )


def _parse(text: str) -> object:
    try:
        return json.loads(
            text,
            object_pairs_hook=without_repeats,
            parse_int=lambda typed: Scalar(typed, int(typed)),
            parse_float=lambda typed: Scalar(typed, float(typed)),
        )
    except json.JSONDecodeError:
        # JSON may be indented with tabs, and its real fault should not be hidden behind them.
        return yaml.load(text.replace("\t", " ") if text.lstrip()[:1] == "{" else text, _Loader)


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """A repeated key would drop a model or a gate in silence."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f'"{key.value}" is given twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        check_size(node)  # merge keys are written out as the values are made
        return super().construct_document(node)

    def construct_typed(self, node: yaml.Node) -> Scalar:
        try:
            return Scalar(node.value, yaml.SafeLoader.yaml_constructors[node.tag](self, node))
        except (ValueError, LookupError, AttributeError):  # Snakemake would stumble over it too
            kind = node.tag.rpartition(":")[2]
            problem = f"{excerpt(node.value)} is taken for a {kind}, and is none. Put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


for _kind in CONVERTED:
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_typed)
