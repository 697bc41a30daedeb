"""What a run's bytes depend on besides its config: our code, the libraries and the hardware."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Literal

import fleetgate
from fleetgate.core.environment import environment

Conditions = dict[str, str]
CodeKind = Literal["algorithm", "analysis"]
# Whatever neither list names is algorithm code, so that a new package cannot escape the lock.
ANALYSIS = ("audit", "report", "stats", "study", "tables")
# No study's result passes through these. `__init__.py` holds the version, which would make every release a change.
NO_EFFECT = (
    *("__init__.py", "__main__.py", "py.typed", "cli", "coupling", "deploy", "exporting"),
    *("failures", "lab", "notebook", "peer", "replay", "rpc", "sweep", "workflow"),
)
_ROOT = Path(fleetgate.__file__).parent


def code_listing(kind: CodeKind, root: Path = _ROOT) -> str:
    """The hash of each file of that kind, data files too, as `sha256sum` would print it in the package's folder."""
    lines = []
    for name in sorted(path.relative_to(root) for path in root.rglob("*") if path.is_file()):
        # Python, editors and file browsers leave these behind, and they differ between two copies of one release.
        if any(part == "__pycache__" or part.startswith(".") or part.endswith("~") for part in name.parts):
            continue
        package = name.parts[0]
        if package not in NO_EFFECT and (package in ANALYSIS) == (kind == "analysis"):
            lines.append(f"{hashlib.sha256((root / name).read_bytes()).hexdigest()}  {name.as_posix()}\n")
    return "".join(lines)


@cache
def code_sha256(kind: CodeKind) -> str:
    return hashlib.sha256(code_listing(kind).encode()).hexdigest()


def conditions() -> Conditions:
    """Of this machine. The code's hash stands in for Fleetgate's version and the twin's dynamics."""
    here = environment()
    versions = {name: v for name, v in here["versions"].items() if name not in ("fleetgate", "twin dynamics")}
    return {"algorithm code": code_sha256("algorithm"), "CPU": here["cpu"], **versions}


def differences(before: Conditions, after: Conditions) -> list[str]:
    def short(value: str | None) -> str | None:
        return value[:12] if value and len(value) == 64 and value.isalnum() else value

    return [
        f"{name} was {short(was)} and is {short(after.get(name))}"
        for name, was in before.items()
        if after.get(name) != was
    ]
