"""The modules of the study's folder that the user's task, and their parts of an arm, need."""

from collections.abc import Iterator
from pathlib import Path

from fleetgate.core.files import read_bytes
from fleetgate.core.imports import module_files
from fleetgate.federation.config import RunConfig

_MAX_BYTES = 2**26


def rule_files(folder: Path, config: RunConfig) -> dict[str, bytes]:
    return module_files([folder], config.named_modules)


def rule_sources(folder: Path, config: RunConfig) -> dict[str, bytes]:
    """The folder's modules and packages, by path, if the config names code of the user's. It may import any."""
    named = {module.partition(".")[0] for module in config.named_modules}
    paths = _modules(folder, named) if named else ()
    return {path.relative_to(folder).as_posix(): read_bytes(path, "the module", _MAX_BYTES) for path in paths}


def _modules(folder: Path, named: set[str]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix == ".py":
            yield path
        elif path.name in named or (path / "__init__.py").is_file():
            yield from path.rglob("*.py")
