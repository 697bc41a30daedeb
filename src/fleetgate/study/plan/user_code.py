"""The modules of the study's folder that the user's task, and their parts of an arm, need."""

import ast
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fleetgate.core.files import read_bytes
from fleetgate.federation.config import RunConfig

_MAX_BYTES = 2**26


def _named_modules(config: RunConfig) -> list[str]:
    paths = [*config.find_arm().plugins.values(), config.task]
    return [path.partition(":")[0] for path in paths if ":" in path]


def rule_files(folder: Path, config: RunConfig) -> dict[str, bytes]:
    """By relative path. Found by reading import statements, so nothing is run."""
    found: dict[str, bytes] = {}
    due = [module.split(".") for module in _named_modules(config)]
    while due:
        for name in _candidates(due.pop()):
            if name not in found and (folder / name).is_file():
                found[name] = read_bytes(folder / name, "the module", _MAX_BYTES)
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


def rule_sources(folder: Path, config: RunConfig) -> dict[str, bytes]:
    """The folder's modules and packages, by path, if the config names code of the user's. It may import any."""
    named = {module.partition(".")[0] for module in _named_modules(config)}
    paths = _modules(folder, named) if named else ()
    return {path.relative_to(folder).as_posix(): read_bytes(path, "the module", _MAX_BYTES) for path in paths}


def _modules(folder: Path, named: set[str]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix == ".py":
            yield path
        elif path.name in named or (path / "__init__.py").is_file():
            yield from path.rglob("*.py")
