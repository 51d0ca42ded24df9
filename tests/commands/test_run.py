from pathlib import Path

import pytest

from exportproof.cli import main
from exportproof.commands.run import snakemake_command, split_config
from tests.project import ROOT


@pytest.mark.parametrize(
    ("words", "config", "flags"),
    [
        ([], None, []),
        (["a.yaml", "-n"], Path("a.yaml"), ["-n"]),
        (["--cores", "2", "a.json"], Path("a.json"), ["--cores", "2"]),
        (["exports", "--cores", "2"], None, ["exports", "--cores", "2"]),
        (["--configfile", "a.yaml"], None, ["--configfile", "a.yaml"]),
    ],
)
def test_the_config_is_told_from_snakemakes_flags(words, config, flags):
    assert split_config(words) == (config, flags)


@pytest.mark.parametrize(
    ("flags", "added"),
    [([], 1), (["-n"], 1), (["-c4"], 0), (["--cores=4"], 0), (["--config", "a=b"], 1)],
)
def test_one_core_is_only_the_default(flags, added):
    assert snakemake_command(None, Path(), flags).count("--cores") == added


def test_a_shipped_profile_is_found_by_name():
    assert str(ROOT / "profiles" / "slurm") in snakemake_command(
        None, Path(), ["--profile", "slurm"]
    )


def test_a_missing_config_is_one_line(capsys, tmp_path):
    assert main(["run", str(tmp_path / "nowhere.yaml")]) == 2
    assert capsys.readouterr().err.endswith(
        "nowhere.yaml: cannot be read: No such file or directory.\n"
    )


def test_a_config_given_with_snakemakes_flag_is_checked_first_too(tmp_path, capsys):
    (tmp_path / "loop.yaml").write_text("models: &a {m: *a}")
    assert main(["run", "--configfile", str(tmp_path / "loop.yaml"), "-d", str(tmp_path)]) == 2
    assert "loop.yaml" in capsys.readouterr().err
