"""Run the workflow on a config, or on the built-in default."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from exportproof.engine.disks import FullDiskError, is_full
from exportproof.errors import ExportproofError
from exportproof.locations import WORKFLOW

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
TARGETS = ("checkpoints", "exports", "fixtures", "summary", "gate")
OUTPUTS = "summary|pull-request|report|manifest|bench|ops|model|step|verdicts|diagnoses"
TARGET_PATH = re.compile(rf"(\./)?results/(.+/)?({OUTPUTS})\.\w+/?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [CONFIG] [--directory FOLDER] [--update] [Snakemake's flags]"
    parser.epilog = "Any other flag goes to Snakemake, such as --cores 4, --dry-run or --forceall."
    parser.add_argument(
        "-d", "--directory", type=Path, default=Path(), metavar="FOLDER", help="where results/ goes"
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="move Hub revisions that are no commit hash to their newest",
    )
    parser.set_defaults(passed_on=[])


def run(arguments: argparse.Namespace) -> int:
    from exportproof.config.spelling import read_config

    config, flags = split_config(arguments.passed_on)
    for file in filter(None, [config, *_config_files(flags)]):
        read_config(file)  # Snakemake reads it before we do, and its errors are not as clear
    if arguments.directory.exists() and not arguments.directory.is_dir():
        raise ExportproofError(f"--directory {arguments.directory} is a file, and not a folder.")
    if is_full(arguments.directory):  # Snakemake writes there before it reads the Snakefile
        raise FullDiskError(arguments.directory.absolute())
    if arguments.update and not {"-n", "--dry-run", "--dryrun"} & set(flags):
        _forget_revisions(arguments.directory / "results")
    command = snakemake_command(config, arguments.directory, flags)
    os.execv(command[0], command)


def split_config(words: list[str]) -> tuple[Path | None, list[str]]:
    """The config comes first, or is told from the values of Snakemake's flags by its suffix."""
    for index, word in enumerate(words):
        is_target = word in TARGETS or TARGET_PATH.fullmatch(word)
        first = index == 0 and not word.startswith("-")
        is_value = index > 0 and words[index - 1].endswith(("configfile", "configfiles", "profile"))
        is_named = word.lower().endswith(CONFIG_SUFFIXES) and "=" not in word and not is_value
        if (first or is_named) and not is_target:
            return Path(word), words[:index] + words[index + 1 :]
    return None, words


def _config_files(flags: list[str]) -> list[Path]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", type=Path, nargs="*", default=[])
    return list(parser.parse_known_args(flags)[0].configfile)


def snakemake_command(config: Path | None, directory: Path, flags: list[str]) -> list[str]:
    def given(pattern: str) -> bool:
        return any(re.match(pattern, flag) for flag in flags)

    profiles = WORKFLOW / "profiles"
    if "--profile" in flags[:-1]:
        at = flags.index("--profile") + 1
        if not Path(flags[at]).exists() and (profiles / flags[at]).is_dir():
            flags = [*flags[:at], str(profiles / flags[at]), *flags[at + 1 :]]
    command = [sys.executable, "-P", "-m", "snakemake"]
    if not given("--workflow-profile"):
        # Snakemake announces a profile, whatever it is told. The user's flags follow, and so win.
        command += _as_flags(profiles / "default")
        if given(r"-n?pn?$|--printshellcmds|--show-failed-logs"):  # `quiet: rules` would hide these
            command += ["--quiet", "host"]
        command += ["--workflow-profile", "none"]
    command += [*flags, "--snakefile", str(WORKFLOW / "Snakefile"), "--directory", str(directory)]
    if not given(r"-[a-z]*[cj](\d*|all)$|--cores|--jobs|--profile"):
        command += ["--cores", "1"]
    return command + (["--configfile", str(config.absolute())] if config else [])


def _as_flags(profile: Path) -> Iterator[str]:
    import yaml

    for key, value in yaml.safe_load((profile / "config.yaml").read_bytes()).items():
        yield f"--{key}"
        if value is not True:
            yield from map(str, value if isinstance(value, list) else [value])


def _forget_revisions(results: Path) -> None:
    from exportproof.cache.locks import lock_results
    from exportproof.housekeeping.layout import is_pin
    from exportproof.housekeeping.retiring import RETIRED

    with lock_results(results):
        for folder in (results, results / RETIRED):
            for pin in filter(is_pin, folder.glob("*/revisions/*.json")):
                pin.unlink()
