"""The Python in the docs runs as written, and their links lead somewhere."""

import itertools
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from fleetgate import GymTask
from fleetgate.federation.config_file import load_config
from support.federation import create
from support.processes import fleetgate
from support.servers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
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


def test_the_rule_on_arrays():
    assert run_python_of("python.md")["model"].shape == (1000,)


def test_a_policy_in_python_and_under_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create(tmp_path / "runs/e5", load_config(None, "quick", ["arm=E5"]))
    assert fleetgate("export", "runs/e5", "--onnx=driver.onnx").returncode == 0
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
