"""The code that a step uses: some modules of this package, and all that they import from it."""

import ast
import functools
from collections.abc import Iterable, Iterator

from exportproof.cache.digests import Digests, digest_of, files_under
from exportproof.locations import PACKAGE

REGISTRY = "registry.py"  # a key covers the entries that it uses instead


class CodeDigests:
    def __init__(self, digests: Digests):
        self._digests = digests
        self._file = functools.cache(lambda name: digests.file(PACKAGE / name))
        self._imports = functools.cache(self._read_imports)
        self.of = functools.cache(self._closure)

    def _closure(self, roots: tuple[str, ...], imported: tuple[str, ...] = ()) -> str:
        """A root that is a package brings every file in it. One that is `imported` does not."""
        pending = [
            "__init__.py",
            "parts.py",
            *(f for name in imported for f in _files_of_module(name)),
        ]
        for root in roots:
            pending += [*_files_of_root(root), *_files_of_module(root)]
        seen: dict[str, str | None] = {}
        while pending:
            name = pending.pop()
            if name not in seen and name != REGISTRY:
                seen[name] = self._file(name)
                pending += self._imports(name) if name.endswith(".py") else ()
        return digest_of(sorted(seen.items()))

    def _read_imports(self, name: str) -> list[str]:
        def parse() -> str:
            tree = ast.parse((PACKAGE / name).read_bytes())
            return " ".join(sorted(inside_package(imported_names(tree))))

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


def imported_names(tree: ast.AST) -> Iterator[str]:
    """What some source imports by an absolute name, as all of this package's modules do."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.expr):  # which is most of a tree, and holds no statement
            yield from imported_names(node)


def inside_package(names: Iterable[str]) -> set[str]:
    return {name.partition(".")[2] for name in names if name.startswith("exportproof.")}
