"""Import the user's modules from their source, wherever they lie and however they are found.

Python trusts a .pyc after an edit that keeps the file's size and time, and never opens the source.
"""

import ast
import functools
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from exportproof.cache import authors
from exportproof.cache.code import imported_names, inside_package

listeners: list[Callable[[Path], None]] = []  # told of each module's file before it is read


@functools.cache
def distrust() -> None:
    trusting = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        path = Path(self.path)
        for listener in listeners:
            listener(path)
        if authors.is_library(path):
            return trusting(self, fullname)
        source = self.get_data(self.path)
        names = set(imported_names(ast.parse(source, self.path)))
        authors.imported.update(name.partition(".")[0] for name in names)
        authors.ours.update(inside_package(names))
        return self.source_to_code(source, self.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
