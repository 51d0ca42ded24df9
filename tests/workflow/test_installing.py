"""What the package asks for, and what envs/run has pip install. A script stands in for pip."""

import os
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.project import ROOT

PINS = {
    canonicalize_name(pin.name): next(iter(pin.specifier)).version
    for name in ("requirements.txt", "oracles.txt")
    for line in (ROOT / "envs" / name).read_text().splitlines()
    if line and not line.startswith("#") and (pin := Requirement(line))
}
TORCH, INDEX = PINS["torch"], "file:///cpu-builds"
CPU, FROM_INDEX = f"torch=={TORCH}+cpu", f"--index-url {INDEX} torch=={TORCH}+cpu"
PYTHON = """\
    #!/bin/sh
    echo "$*" >>calls.txt
    case $* in
    "-m venv"*) rm -rf "$4" && mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
    *"index versions"*--index-url*) echo "Available versions: $INDEX_HAS" ;;
    *"index versions"*) echo "Available versions: $PIP_HAS" ;;
    *"${FAILING:-nothing}"*) echo "ERROR: it broke" && exit 1 ;;
    esac
"""


def test_the_pins_are_inside_the_packages_ranges():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (text for extra in project["optional-dependencies"].values() for text in extra)
    for wanted in map(Requirement, (*project["dependencies"], *extras)):
        assert PINS[canonicalize_name(wanted.name)] in wanted.specifier, wanted
        assert "==" not in str(wanted.specifier), f"{wanted} would replace the user's own"


@pytest.fixture
def run(project):
    """Runs envs/run, and gives its outcome with what it asked of Python."""
    for name in ("envs/run", "envs/requirements.txt", "envs/oracles.txt", "pyproject.toml"):
        project.write(name, (ROOT / name).read_text())
    project.write("bin/python", PYTHON).chmod(0o755)
    project.write("bin/uname", '#!/bin/sh\necho "${SYSTEM:-Linux}"').chmod(0o755)
    project.write("bin/timeout", '#!/bin/sh\nshift && exec "$@"').chmod(0o755)  # a Mac has none
    path = f"{project.folder / 'bin'}:{os.environ['PATH']}"

    def run(**settings):
        calls = project.write("calls.txt", "")
        done = subprocess.run(
            ["bash", "envs/run", "echo", "ran"],
            cwd=project.folder,
            env={"PATH": path, "PYTHON": "bin/python", "EXPORTPROOF_TORCH_INDEX": INDEX} | settings,
            capture_output=True,
            text=True,
            timeout=60,
        )
        return done, calls.read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("settings", "tried", "asks_index"),
    [
        ({"PIP_HAS": f"{TORCH}+cpu"}, [CPU], False),
        ({"PIP_HAS": f"{TORCH}, 2.0.0+cpu", "INDEX_HAS": f"{TORCH}+cpu"}, [FROM_INDEX], True),
        ({}, [f"torch=={TORCH}"], True),
        ({"INDEX_HAS": f"{TORCH}+cpu", "FAILING": INDEX}, [FROM_INDEX, f"torch=={TORCH}"], True),
        ({"PIP_HAS": f"{TORCH}+cpu", "EXPORTPROOF_TORCH": "cuda"}, [f"torch==={TORCH}"], False),
        ({"SYSTEM": "Darwin"}, [f"torch=={TORCH}"], False),
    ],
)
def test_torch_comes_from_the_first_place_that_has_the_build(run, settings, tried, asks_index):
    done, calls = run(**settings)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert [call.partition("--no-deps ")[2] for call in calls if "torch==" in call] == tried
    assert any(INDEX in call for call in calls) == asks_index
    assert not any(INDEX in call for call in calls if "--requirement" in call)


def test_the_choice_of_build_holds_until_it_is_changed(run):
    assert "[5/5" in run(EXPORTPROOF_TORCH="cuda")[0].stderr
    assert run()[1] == []
    refused, calls = run(EXPORTPROOF_TORCH="gpu")
    assert (refused.returncode, calls) == (2, []) and "cpu or cuda" in refused.stderr
    assert "[5/5" in run(EXPORTPROOF_TORCH="cpu")[0].stderr


def test_a_failed_install_says_why_and_is_tried_again(run):
    done, _ = run(FAILING="requirements.txt")
    assert (done.returncode, done.stdout) == (1, "") and "ERROR: it broke" in done.stderr
    assert "[5/5" in run()[0].stderr
