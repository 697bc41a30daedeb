"""An experiment's report as files: the page, its tables and figures, and the result as JSON."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleetgate.core.errors import InputError
from fleetgate.core.files import check_writable, read_bytes, write_atomic, writing
from fleetgate.report.blocks import Figure, Report, Table, only
from fleetgate.report.html import FIGURES, TABLES, to_html
from fleetgate.report.latex import to_latex
from fleetgate.report.plotting import render
from fleetgate.report.spreadsheet import to_csv

PAGE, RESULT = "report.html", "result.json"
_LISTING = ".report-files.json"
_LOCKS = (".", "~$")  # what a spreadsheet or a file browser leaves beside a file


def table_files(report: Report) -> dict[str, bytes]:
    formats = {"csv": to_csv, "tex": to_latex}
    tables = only(Table, report.blocks)
    return {f"{TABLES}/{table.name}.{suffix}": write(table) for table in tables for suffix, write in formats.items()}


def figure_files(report: Report) -> dict[str, bytes]:
    figures = only(Figure, report.blocks)
    return {f"{FIGURES}/{figure.name}.{suffix}": data for figure in figures for suffix, data in render(figure).items()}


class ReportFolder:
    """A report may overwrite only an earlier report's files. Make this first, so that a bad folder wastes no work."""

    def __init__(self, path: Path, *more_folders: str) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; a report needs a folder")
        self.path, listed = path, []
        with suppress(ValueError, KeyError, TypeError):
            listed = list(json.loads(read_bytes(path / _LISTING, "listing", 2**24))["files"])
        patterns = (PAGE, RESULT, *(f"{folder}/*" for folder in (TABLES, FIGURES, *more_folders)))
        there = (file for pattern in patterns for file in path.glob(pattern) if not file.name.startswith(_LOCKS))
        self._earlier = {file.relative_to(path).as_posix() for file in there}
        if others := sorted(name for name in self._earlier if name not in listed):
            raise InputError(f"{path / others[0]} is no part of an earlier report of this kind; choose another --out")
        check_writable(path / PAGE)

    def write(self, report: Report, result: dict[str, Any], more: Mapping[str, bytes] = {}) -> Path:
        """Returns the page."""
        files = table_files(report) | figure_files(report) | dict(more)
        pictures = {figure.name: files[f"{FIGURES}/{figure.name}.svg"] for figure in only(Figure, report.blocks)}
        files |= {
            PAGE: to_html(report, pictures),
            RESULT: f"{json.dumps(result, indent=1, allow_nan=False)}\n".encode(),
        }
        for name in self._earlier:
            with writing(self.path / name):
                (self.path / name).unlink(missing_ok=True)
        # The listing goes first, so that the next report may overwrite what an interrupted one leaves.
        write_atomic(self.path / _LISTING, json.dumps({"format_version": 1, "files": sorted(files)}).encode())
        for name, data in files.items():
            write_atomic(self.path / name, data, durable=False)
        return self.path / PAGE
