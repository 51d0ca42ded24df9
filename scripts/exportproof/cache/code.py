"""The code that a step uses: some modules of this package, and all that they import from it."""

import ast
import functools
from collections.abc import Iterator
from pathlib import Path

from exportproof.cache.digests import Digests, digest_of, files_under
from exportproof.locations import PACKAGE

EVERY_STEP = ("launch", "steps.__main__")


class CodeDigests:
    def __init__(self, digests: Digests):
        self._digests = digests
        self._file = functools.cache(lambda name: digests.file(PACKAGE / name))
        self._imports = functools.cache(self._read_imports)
        self.of = functools.cache(self._closure)

    def _closure(self, roots: tuple[str, ...]) -> str:
        """A root that is a package brings every file in it, templates and data too."""
        pending = ["__init__.py"]
        for root in (*EVERY_STEP, *roots):
            pending += [*_files_of_root(root), *_files_of_module(root)]
        seen: dict[str, str | None] = {}
        while pending:
            name = pending.pop()
            if name not in seen:
                seen[name] = self._file(name)
                pending += self._imports(name) if name.endswith(".py") else ()
        return digest_of(sorted(seen.items()))

    def _read_imports(self, name: str) -> list[str]:
        def parse() -> str:
            return " ".join(sorted(set(_imported_names(name))))

        modules = self._digests.remembered(f"imports:{name}:{self._file(name)}", parse)
        return [file for module in modules.split() for file in _files_of_module(module)]


def _files_of_root(root: str) -> list[str]:
    folder = root.replace(".", "/")
    if (PACKAGE / folder).is_dir():
        return [f"{folder}/{name}" for name in files_under(PACKAGE / folder)]
    return [f"{folder}.py"]


@functools.cache
def _files_of_module(module: str) -> list[str]:
    """The files that importing it runs. It may also be a name inside a module, which has none."""
    path = module.replace(".", "/")
    own = [name for name in (f"{path}.py", f"{path}/__init__.py") if (PACKAGE / name).is_file()]
    return own + (_files_of_module(module.rpartition(".")[0]) if "." in module else [])


def _imported_names(name: str) -> Iterator[str]:
    package = ["exportproof", *Path(name).parent.parts]
    for node in ast.walk(ast.parse((PACKAGE / name).read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = []
            if isinstance(node, ast.ImportFrom):
                prefix = package[: len(package) + 1 - node.level] if node.level else []
                prefix += [node.module] if node.module else []
            for alias in node.names:
                top, _, inside = ".".join([*prefix, alias.name]).partition(".")
                if top == "exportproof" and inside:
                    yield inside
