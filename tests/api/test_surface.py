"""What `import fleetgate` and `fleetgate --help` offer, and what they leave unloaded."""

import os
import subprocess
import sys

import pytest

import fleetgate as package
from support.processes import FLEETGATE, fleetgate

HEAVY = {"numpy", "pydantic", "scipy", "torch", "numba", "gymnasium", "grpc", "metadrive"}


def loaded_by(code):
    program = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); {code}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return HEAVY & set(done.stderr.split())


def test_the_import_and_the_help_load_nothing_heavy_and_the_rule_no_simulator():
    assert loaded_by("import fleetgate") == set()
    assert loaded_by("sys.argv[1:] = ['--help']; from fleetgate.cli import main; main()") == set()
    assert loaded_by("from fleetgate import Sgda") == {"numpy", "pydantic", "scipy"}


def test_the_help_explains_arguments_and_spells_out_the_rule():
    assert "A run's folder" in fleetgate("show", "--help").stdout
    assert "difficulty-aware aggregation" in " ".join(fleetgate("--help").stdout.split())


def test_every_public_name_loads_and_is_described():
    assert all(getattr(package, name).__name__ == name for name in package.__all__)
    assert set(package.__all__) < set(dir(package))
    with pytest.raises(AttributeError, match="load_polcy"):
        _ = package.load_polcy


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ex", ["export", "explain"]),
        ("run --pre", ["--preset"]),
        ("run --preset s", ["smoke"]),
        ("run --set sgda.beta_m", ["sgda.beta_min", "sgda.beta_max"]),
    ],
)
def test_bash_completes_commands_flags_and_values(typed, offered):
    script = fleetgate(
        "--show-completion", "bash", env=os.environ | {"_TYPER_COMPLETE_TEST_DISABLE_SHELL_DETECTION": "1"}
    )
    words = f"COMP_WORDS=(fleetgate {typed}); COMP_CWORD={len(typed.split())}"
    program = f'{script.stdout}\n{words}; _fleetgate_completion {FLEETGATE}; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", program], text=True).split() == offered
