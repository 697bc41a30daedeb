"""`site-status`: the releases that a site keeps, read from its folder alone."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.options import Json
from fleetgate.core.errors import FleetgateError, InputError, StorageError
from fleetgate.report.blocks import Block, Lines
from fleetgate.report.terminal import print_result
from fleetgate.report.wording import Data, duration

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_CLOCK_SLACK_SECONDS = 60
_HOW = {
    "test": "It passed its test",
    "latest": "It is the latest round, untested",
    "promotion": "It was promoted by hand",
    "rollback": "It was rolled back to by hand",
}


def site_status(
    state: Annotated[Path, typer.Argument(metavar="STATE_DIR", help="The site's --state folder.")],
    max_age: Annotated[
        str | None,
        typer.Option(
            metavar="AGE",
            help="Exit 1 unless each client has a release that the server confirmed within AGE: 90s, 30m, 12h or 7d.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say which release a site keeps for each client, and how old it is. It needs no server."""
    from fleetgate.federation.client.shelf import Shelf
    from fleetgate.federation.client.shelf_report import shelf_report

    limit, shelf = None if max_age is None else _seconds(max_age), Shelf(state)
    if not shelf.folder.is_dir():
        why = "it is a file" if state.is_file() else "there is no such folder"
        why = "it has no releases/, which `fleetgate-client` makes as it starts" if state.is_dir() else why
        raise InputError(f"{state} is not a site's --state folder: {why}")
    for folder in (shelf.folder, *shelf.folder.glob("*/")):  # or it would seem to be empty
        if not os.access(folder, os.R_OK | os.X_OK):
            raise InputError(f"cannot read {folder}: Permission denied")
    clients = shelf_report(shelf)
    damage = [run["damage"] for client in clients for run in client["newer_runs"] if run["damage"]]
    stale = [] if limit is None else _stale(clients, limit)
    print_result({"ok": not (damage or stale), "problems": damage + stale, "clients": clients}, as_json, _blocks)
    if damage:
        raise StorageError(f"{_first(damage)}. A running site fetches it again, if the server still has it")
    if stale:
        raise FleetgateError(_first(stale))


def _seconds(age: str) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([a-z]*)", age.strip().lower())
    if not found or found[2] not in _UNITS:
        raise InputError(f"--max-age {age!r:.40} is no length of time, such as 90s, 30m, 12h or 7d")
    return float(found[1]) * _UNITS[found[2]]


def _first(problems: list[str]) -> str:
    return problems[0] + (f" (and {len(problems) - 1} more)" if problems[1:] else "")


def _stale(clients: Sequence[Data], limit: float) -> list[str]:
    found = [] if clients else ["this site has no release"]
    for client in clients:
        who, release = f"client {client['client_id']}", client["release"]
        if not release:
            found.append(f"{who} has no release")
        elif not -_CLOCK_SLACK_SECONDS <= (age := release["confirmed_age_seconds"]) <= limit:
            found.append(f"the release of {who} was last confirmed {_ago(age)}, which is not within --max-age")
    return found


def _ago(seconds: float) -> str:
    if seconds < -_CLOCK_SLACK_SECONDS:
        return f"{duration(-seconds)} ahead of this machine's clock"
    return f"{duration(max(seconds, 0))} ago"


def _when(time: str) -> str:
    return f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M %Z}"


def _unconfirmed(run: Data) -> list[str]:
    return [f"  The server's latest answer: {run['unconfirmed']}."] if run["unconfirmed"] else []


def _release_lines(run: Data) -> list[str]:
    how = _HOW.get(run["how"], "") + (f" on {_when(run['decided'])}" if run["decided"] else "")
    return [
        f"  {run['file']} is intact.",
        f"  {how}, and is {'for this client alone' if run['personal'] else 'the model that all clients share'}.",
        f"  Received {_ago(run['age_seconds'])}, on {_when(run['received'])}. "
        f"The run was created on {_when(run['run_created'])}.",
        f"  The server last confirmed it {_ago(run['confirmed_age_seconds'])}, on {_when(run['confirmed'])}.",
        *_unconfirmed(run),
    ]


def _passed_over_lines(run: Data) -> list[str]:
    name = f"  Run {run['run_id']}"
    if run["damage"]:
        return [f"{name} CANNOT BE USED: {run['damage']}.", *_unconfirmed(run)]
    if not run["file"]:
        return [f"{name} was joined, and no model of it has arrived.", *_unconfirmed(run)]
    what = "was rolled back by hand, and has no release" if run["how"] == "rollback" else "has released nothing"
    return [
        f"{name} {what}, as last confirmed {_ago(run['confirmed_age_seconds'])}.",
        f"  {run['file']} is only its starting model.",
        *_unconfirmed(run),
    ]


def _blocks(report: Data) -> list[Block]:
    blocks: list[Block] = []
    for client in report["clients"]:
        who, release = f"Client {client['client_id']}", client["release"]
        lines = [f"{who} has no release."]
        if release:
            lines = [f"{who} has the release from round {release['round']} of {release['run_id']}."]
            lines += _release_lines(release)
        blocks.append(Lines(lines + [line for run in client["newer_runs"] for line in _passed_over_lines(run)]))
    return blocks or [Lines(["This site has joined no run yet, so it has no release."])]
