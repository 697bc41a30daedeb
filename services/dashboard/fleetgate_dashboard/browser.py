"""Opening the dashboard in the user's browser, without putting its token on a command line."""

import html
import os
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

_FILE_SECONDS = 60  # in which a browser has started, and read the file


def _has_browser() -> bool:
    """Without a desktop, `webbrowser` would start a text browser in the dashboard's own terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _redirect_file(link: str, stack: ExitStack) -> str:
    """Every user can read a command line, so the browser is given a file that leads on, which only this user can."""
    # A browser from a snap, as on Ubuntu, can read neither /tmp nor hidden folders.
    file = stack.enter_context(NamedTemporaryFile("w", prefix="fleetgate-", suffix=".html", dir=Path.home()))  # noqa: SIM115
    file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(link)}">')
    file.flush()
    removal = threading.Timer(_FILE_SECONDS, file.close)
    removal.start()
    stack.callback(removal.cancel)
    return Path(file.name).as_uri()


@contextmanager
def opened(link: str, holds_token: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if _has_browser():
            with suppress(OSError):  # the link is printed too
                address = _redirect_file(link, stack) if holds_token else link
                # Some browsers' commands return only when they are closed.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        yield
