"""Seconds until each page of a 100-round, 160-client run is drawn in Chromium.

    python benchmarks/dashboard_pages.py [RUN]

RUN is a folder, or an id in the configured store. Without it, such a run is first played on the twin, into runs/.
"""

import os
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from fleetgate.store.embedded import EmbeddedStore
from fleetgate.workflow.runs import open_run
from fleetgate_dashboard.serving import TOKEN

FLEETGATE = str(Path(sys.executable).with_name("fleetgate"))
FOLDER = Path("runs/dashboard-benchmark")
# Little training, which a page never sees. The records are full size.
RUN = ["clients=160", "rounds=100", "iterations=1", "ppo.rollout_steps=64", "ppo.epochs=1", "scoring.episodes=4"]
PAGES = ["", "/rounds/99", "/rounds/99/clients/159", "/rounds/99/episodes", "/rounds/99/episodes/0"]
REPEATS = 5
SECRET = secrets.token_hex(24)
# From the start of navigation to the frame after every panel has been drawn, and any replay has arrived.
DRAWN = """
window.drawn = new Promise((resolve) => new MutationObserver(() => {
    if (document.querySelector("main[aria-busy=false]") && !document.querySelector(".stage > .state"))
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
}).observe(document, {subtree: true, childList: true, attributeFilter: ["aria-busy"]}));
"""


def played() -> str:
    new = ["run", "--preset=quick", "--set=arm=E6", *(f"--set={setting}" for setting in RUN), "--out"]
    subprocess.run([FLEETGATE, *(["resume"] if FOLDER.exists() else new), FOLDER], check=True, stdout=sys.stderr)
    return str(FOLDER)


@contextmanager
def dashboard(folders: list[str]) -> Iterator[str]:
    command, env = [FLEETGATE, "dashboard", *folders, "--port=0", "--no-browser"], os.environ | {TOKEN: SECRET}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            assert process.stdout
            yield re.findall(r"(http://\S+)/", process.stdout.readline())[-1]
        finally:
            process.terminate()


def first_and_second_visit(browser: Browser, folders: list[str], path: str) -> list[float]:
    """The first finds a new dashboard process, and a browser with nothing cached."""
    with dashboard(folders) as url, browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.add_init_script(DRAWN)
        page, seconds = context.new_page(), []
        page.request.post(f"{url}/session", headers={"Authorization": f"Bearer {SECRET}"})
        for _ in range(2):
            page.goto(url + path)
            seconds.append(float(page.evaluate("window.drawn")))
            if page.locator("main .state, main .callout.bad").count():
                raise SystemExit(f"{path} was not drawn whole: {page.inner_text('main')}")
        return seconds


def main() -> None:
    store = open_run(sys.argv[1] if sys.argv[1:] else played())
    folders = [store.place] if isinstance(store, EmbeddedStore) else []
    print(f"{store.header.run_id} in {store.place}: median (range) of {REPEATS}, first visit and second")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for name, path in {"/": "/", **{f"RUN{page}": f"/runs/{store.header.run_id}{page}" for page in PAGES}}.items():
            visits = zip(*(first_and_second_visit(browser, folders, path) for _ in range(REPEATS)), strict=True)
            print(
                f"{name:<28}",
                *(f"{median(each):.2f} s ({min(each):.2f}-{max(each):.2f})" for each in visits),
                sep="   ",
            )


if __name__ == "__main__":
    main()
