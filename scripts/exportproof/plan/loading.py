"""From a config file, or Snakemake's `config`, to a plan. A bad config is refused here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from exportproof.config.documents import check_size, read_document
from exportproof.config.problems import ConfigError, explain
from exportproof.config.resolving import resolve
from exportproof.config.schema import Config
from exportproof.config.spelling import read_config, respelled
from exportproof.errors import ExportproofError
from exportproof.locations import DEFAULT_CONFIG
from exportproof.plan.expansion import expand
from exportproof.plan.steps import Plan


def load_plan(settings: Mapping[str, Any], config_files: Sequence[Path], results: Path) -> Plan:
    """`settings` are those of `config_files`, merged. Without either, the default is used."""
    contents = {file: read_document(file) for file in config_files}
    try:
        check_size(settings)  # `--config` takes YAML too
    except ValueError as error:
        raise ExportproofError(f"config: {error}.") from None
    settings = respelled(settings, list(contents.values()))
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
