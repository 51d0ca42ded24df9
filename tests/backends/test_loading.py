import platform

import numpy as np
import pytest

from exportproof.backends.loading import cast, require_system
from exportproof.errors import ExportproofError, UnavailableError
from exportproof.parts import RuntimeEntry
from exportproof.registry import RUNTIMES


def test_an_input_is_never_changed_to_fit_its_declared_type():
    assert cast("ids", np.array(7), "int32", needs_rank=True).tolist() == [7]
    for values in ([2**40], [0.5]):
        with pytest.raises(ExportproofError, match="cannot hold"):
            cast("ids", np.array(values), "int32", needs_rank=False)


@pytest.mark.parametrize(("runtime", "needed"), [("coreml", "macOS"), ("other", "Linux")])
def test_a_runtime_of_another_system_names_the_one_that_it_needs(monkeypatch, runtime, needed):
    monkeypatch.setitem(RUNTIMES, "other", RuntimeEntry("other", formats=(), system="Linux"))
    monkeypatch.setattr(platform, "system", lambda: "FreeBSD")
    with pytest.raises(UnavailableError, match=f"needs {needed}, and this host runs FreeBSD"):
        require_system(runtime)
