"""The environment manifest: what a result's exact bytes may depend on."""

import hashlib
import platform
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import fleetgate
from fleetgate.processes import available_cores, available_memory

_CHASSIS = Path(fleetgate.__file__).with_name("sim") / "twin" / "chassis.json"
_PACKAGES = ("metadrive-simulator", "panda3d", "numba", "numpy", "scipy", "torch", "safetensors", "grpcio", "protobuf")


def _output(*command: str) -> str | None:
    if shutil.which(command[0]):
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    return None


def _cpu() -> str:
    with suppress(OSError):
        fields = dict(line.split(":", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if ":" in line)
        named = {name.strip(): value.strip() for name, value in fields.items()}
        if "model name" in named:
            return f"{named['model name']} (family {named.get('cpu family')}, model {named.get('model')})"
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def _commit() -> str | None:
    """Only of a checkout: an installed copy may lie inside someone else's repository."""
    root = Path(fleetgate.__file__).parents[2]
    if not (root / ".git").exists():
        return None
    return _output("git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")


def environment() -> dict[str, Any]:
    versions = {"fleetgate": fleetgate.__version__, "python": platform.python_version()}
    versions["twin dynamics"] = hashlib.sha256(_CHASSIS.read_bytes()).hexdigest()[:12]
    return {
        "platform": platform.platform(),
        "cpu": _cpu(),
        "cores": available_cores(),
        "threads_per_worker": 1,
        "memory_bytes": available_memory(),
        "gpu": _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"),
        "commit": _commit(),
        "versions": versions | {name: metadata.version(name) for name in _PACKAGES},
    }


def changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The differences that can change a model's bytes, in words."""
    old, new = ({"CPU": side["cpu"], **side["versions"]} for side in (before, now))
    return [f"{name} was {was} and is {new.get(name)}" for name, was in old.items() if new.get(name) != was]
