"""The manual builds, its Python runs as written, and its links lead somewhere."""

import gzip
import itertools
import json
import re
import runpy
import subprocess
import sys
from functools import partial
from hashlib import sha256

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

import fleetgate as package
from fleetgate import GymTask
from fleetgate.federation.config import RunConfig, flattened
from fleetgate.study.plan.pilot_settings import PilotPlan
from support.processes import fleetgate
from support.servers import ROOT

PAGES = [*ROOT.glob("*.md"), ROOT / "deploy/README.md"]  # MkDocs checks the manual's own
# Ends a program before it can reach the network or load Fleetgate.
ON_ITS_OWN = """
import os, sys

def watch(event, arguments):
    ours = event == "import" and arguments[0].startswith("fleetgate")
    if ours or event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print(event, arguments[0], file=sys.stderr, flush=True)
        os._exit(3)

sys.addaudithook(watch)
"""


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def python_of(name):
    return [token.content for token in tokens(ROOT / "docs" / name) if token.info == "python"]


def run_python_of(name):
    names = {}
    for program in python_of(name):
        if "MetaDriveEnv" not in program:  # which needs a process of its own
            exec(program, names)
    return names


def test_the_manual_builds_strictly_and_its_reference_has_every_key_and_command(tmp_path):
    done = subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()

    def rows(name):
        """The first default of each key: peer runs and coupling fits follow with some of the same names."""
        page = BeautifulSoup((tmp_path / name).read_text(), "html.parser")
        return {cells[0].text: cells[1].text for row in reversed(page("tr")) if (cells := row("td"))}

    stated = {"keys.html": RunConfig().every_key(), "plan-keys.html": {"pilots": PilotPlan().model_dump(mode="json")}}
    for name, keys in stated.items():
        shown = rows(name)
        assert all(shown[key] in (json.dumps(value), "") for key, value in flattened(keys))
    commands = (tmp_path / "commands.html").read_text()
    assert all(f'id="{name}"' in commands for name in ("sweep", "study-unseal", "fleetgate-client"))
    assert all(f'id="{name.lower()}' in (tmp_path / "api.html").read_text() for name in package.__all__)


def test_the_python_page(tmp_path, monkeypatch):
    def small(run, **asked):
        keys = {"rounds": 1, "clients": 2, "driving.horizon": 20, "driving.maps_per_stratum": 1}
        return run(**asked | {"settings": keys | {"fleet.rollout_steps": 256, "release.max_episodes": 6}})

    def few(self, evaluate=package.Run.evaluate, **asked):
        return evaluate(self, **asked | {"episodes": 1, "workers": 1})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(package, "run", partial(small, package.run))
    monkeypatch.setattr(package.Run, "evaluate", few)
    names = run_python_of("python.md")
    assert (names["model"].shape, "outcome" in names["info"]) == ((1000,), True)


def test_an_exported_policy_under_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert fleetgate("export", "theta_0", "--onnx=driver.onnx").returncode == 0
    assert run_python_of("export.md")["actions"].shape == (1, 2)


@pytest.mark.long
def test_the_shipped_driver_arrives_in_stock_metadrive(tmp_path):
    (program,) = (program for program in python_of("export.md") if "MetaDriveEnv" in program)
    assert fleetgate("export", "pretrained", "--onnx=pretrained.onnx", cwd=tmp_path).returncode == 0
    done = subprocess.run([sys.executable, "-c", ON_ITS_OWN + program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Arrived: True"]), done.stderr


def test_tasks_of_ones_own(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert isinstance(run_python_of("own-task.md")["TASK"], GymTask)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def anchors(target):
        found = tokens(target)
        titles = [title.content for opening, title in itertools.pairwise(found) if opening.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    parts = [part for token in tokens(page) for part in token.children or ()]
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        path, _, anchor = link.partition("#")
        if "://" not in link:
            assert (target := page.parent / path if path else page).exists(), link
            assert not anchor or anchor in anchors(target), link


STUDIES = ["protocol", "honest", "faulty", "mixed"]


@pytest.mark.parametrize("study", STUDIES)
def test_the_results_are_those_of_the_per_seed_rows(study):
    verdicts = runpy.run_path(str(ROOT / "benchmarks/verdicts.py"))["Verdicts"](ROOT / f"docs/results/{study}.toml")
    rates, contrasts = verdicts.tables()
    assert f"\n{rates}\n\n{contrasts}\n\n" in (ROOT / "docs/results.md").read_text()


@pytest.mark.parametrize("study", STUDIES)
def test_a_studys_plan_is_the_one_that_was_locked(study):
    lock = gzip.decompress((ROOT / f"docs/results/{study}.lock.json.gz").read_bytes())
    assert sha256(lock).hexdigest() in (ROOT / "docs/results.md").read_text()
    plan = (ROOT / f"docs/results/{study}.toml").read_bytes()
    assert json.loads(lock)["files"]["plan.toml"] == sha256(plan).hexdigest()
