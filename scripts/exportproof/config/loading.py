"""From a config file, or Snakemake's `config`, to a plan. A bad config is refused here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from exportproof.config.expansion import expand
from exportproof.config.plan import Plan
from exportproof.config.problems import ConfigError, explain
from exportproof.config.resolving import resolve
from exportproof.config.schema import Config
from exportproof.errors import ExportproofError
from exportproof.locations import DEFAULT_CONFIG


def load_plan(settings: Mapping[str, Any], config_files: Sequence[Path], results: Path) -> Plan:
    """`settings` are those of `config_files`, merged. Without either, the default is used."""
    contents = {file: read_config(file) for file in config_files}
    if not contents and "models" not in settings:
        contents = {DEFAULT_CONFIG: read_config(DEFAULT_CONFIG)}
        settings = {**contents[DEFAULT_CONFIG], **settings}
    with_models = [file for file, content in contents.items() if "models" in content]
    file = next(iter(with_models or contents), Path("config")).absolute()
    try:
        config = Config.model_validate(settings)
        return expand(resolve(config, file.parent.resolve()), results)
    except ValidationError as error:
        problems = explain(error, settings)
    except ConfigError as error:
        problems = [str(error)]
    raise ExportproofError("\n".join(f"{file.name}: {problem}" for problem in problems))


def read_config(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text("utf-8-sig")  # Snakemake reads it too, and takes nothing else
        if text.lstrip().startswith("{"):
            text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not
        content = yaml.load(text, Loader=_Loader)
    except OSError as error:
        raise ExportproofError(f"{file}: cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ExportproofError(f"{file.name}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise ExportproofError(f"{file.name}: not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(content, dict):
        raise ExportproofError(f"{file.name}: holds no settings. It starts with `models:`.")
    return content


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which would drop a model or a gate in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f'"{key.value}" is given twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)
