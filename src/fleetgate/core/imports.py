"""The files of a user's folder that some modules need. They are found by reading imports, so nothing is run."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from fleetgate.core.files import read_bytes

_MAX_BYTES = 2**26


def module_files(folders: Sequence[Path], modules: Iterable[str]) -> dict[str, bytes]:
    """By relative path. Of two with one name, the first folder's counts."""
    found: dict[str, bytes] = {}
    due = [module.split(".") for module in modules]
    while due:
        for name in _candidates(due.pop()):
            file = next((folder / name for folder in folders if (folder / name).is_file()), None)
            if file and name not in found:
                found[name] = read_bytes(file, "the module", _MAX_BYTES)
                due += _imports(found[name], PurePosixPath(name).parent.parts)
    return found


def _candidates(module: list[str]) -> Iterator[str]:
    if all(part.isidentifier() for part in module):
        for depth in range(1, len(module) + 1):
            yield from ("/".join(module[:depth]) + ending for ending in ("/__init__.py", ".py"))


def _imports(source: bytes, package: tuple[str, ...]) -> Iterator[list[str]]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # loading the rule reports it
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = list(package[: len(package) + 1 - node.level]) if node.level else []
            module = base + (node.module.split(".") if node.module else [])
            yield module
            yield from ([*module, alias.name] for alias in node.names)
