"""The real dashboard as a process on loopback, and real Chromium to look at it."""

import re
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect, sync_playwright

from fleetgate.report.wording import MARKS
from support.processes import FLEETGATE
from support.servers import Server, free_port, tool

expect.set_options(timeout=60_000)
TOKEN = "a-token-for-these-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 667}
# One for all, since a client is slow to make. It keeps no connection, since servers come and go.
HTTP = httpx.Client(timeout=120, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))

_IDS = [*MARKS, "SR", "CR", "OR", "V", "D", "K", "PASS", "SGDA", "A/F/R", "beta", "agg", "avg", "ft", "prev"]
# One of those, exp(H), an arm's id, or a name such as C_ind.
_BARE_ID = re.compile(rf"\b(?:{'|'.join(_IDS)}|exp\(H|[ER]\d+p?|[A-Za-z]+_\w+)\b")
_NAMING = "h1, h2, h3, th, dt, .legend > span, .lanes > span, .badge, .chart text, .tile .figure"


class Dashboard(Server):
    """`fleetgate dashboard`, with these arguments. Unless `env` says otherwise, it has TOKEN and no browser."""

    def __init__(self, log, *arguments, env=None, new_interpreter=False):
        port = free_port()
        env = {"FLEETGATE_DASHBOARD_TOKEN": TOKEN, "BROWSER": "true"} | (env or {})
        super().__init__([FLEETGATE, "dashboard", *arguments, "--port", port], log, port, env, new_interpreter)
        self.url = f"http://127.0.0.1:{port}"

    def get(self, path, **options):
        return HTTP.get(f"{self.url}/api/v1{path}", **{"headers": BEARER} | options)

    def json(self, path, **parameters):
        response = self.get(path, params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def rows(self, path, **parameters):
        return self.json(path, limit=1000, **parameters)["items"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # Without a GPU, Chromium would emulate one, which is slower than drawing on the CPU.
        browser = playwright.chromium.launch(executable_path=tool("chromium"), args=["--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def settled(page):
    page.wait_for_selector("main[aria-busy=false]")
    return page


def cut_off(page):
    """The tables, or the page, of which a part can be seen only by scrolling sideways."""
    return page.evaluate("""[...document.querySelectorAll("html, .scroll")]
        .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText.slice(0, 40))""")


def bare_ids(page):
    """The headings, legends and labels in which an id of the method is not in brackets after words, or code."""
    texts = (
        page.locator(_NAMING)
        .filter(visible=True)
        .or_(page.locator("option"))
        .evaluate_all("""(all) =>
        all.map((each) => [...each.childNodes]
            .map((node, place) => (place && node.nodeName === "CODE" ? "" : node.textContent)).join(" "))""")
    )
    assert texts
    return [text for text in texts if _BARE_ID.search(re.sub(r"(?<=\w )\(\S+\)", "", text))]


@contextmanager
def visiting(browser, dashboard, path="/", signed_in=True, **options):
    """A laptop's tab, in which a script's error, a breach of the page's policy or a foreign request fails the test."""
    faults = []

    def on_message(message):
        # A refusal by the API is the page's to explain.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if not request.url.startswith((f"{dashboard.url}/", "data:", "blob:")):
            faults.append(f"asked for {request.url}")

    with browser.new_context(**{"viewport": LAPTOP, "base_url": dashboard.url} | options) as tab:
        if signed_in:
            assert tab.request.post("/session", headers=BEARER).ok
        page = tab.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", on_message)
        page.on("request", on_request)
        page.goto(path)
        yield settled(page)
    assert not faults, faults
