"""A MkDocs hook that writes the manual's reference from the code, wherever a page has `<!-- generated: NAME -->`."""

import dataclasses
import importlib
import inspect
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import typer
from pydantic import BaseModel

import fleetgate
from fleetgate.cli import app
from fleetgate.core.settings import Settings
from fleetgate.coupling.config import CouplingConfig
from fleetgate.federation.config import RunConfig
from fleetgate.peer.config import PeerConfig
from fleetgate.study.pilots.stages import STAGES
from fleetgate.study.plan.plan_file import SHIPPED, parse_plan
from fleetgate.study.plan.settings import ArmPlan, StudyPlan

SERVICES = ("aggregator", "evaluator", "client", "dashboard", "coordinator", "peer")
_LONGEST_DEFAULT = 70
_SHARED_FROM = 4  # commands
Row = tuple[str, ...]


def _text(words: str) -> str:
    """Outside its code spans, nothing in it is Markdown."""
    parts = " ".join(words.split()).split("`")
    parts[::2] = [re.sub(r"([][*|])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


def _table(titles: list[str], rows: Sequence[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows)) if rows else ""


def _keys(settings: BaseModel, prefix: str = "", *, headings: bool = True) -> Iterator[str]:
    rows, inner = [], []
    for attribute, field in type(settings).model_fields.items():
        name, value = prefix + (field.alias or attribute), getattr(settings, attribute, None)
        if isinstance(value, Settings):
            inner.append((name, value))
        elif field.description:
            default = json.dumps(value, default=str)
            shown = f"`{default}`" if len(default) <= _LONGEST_DEFAULT else ""
            rows.append((f"`{name}`", shown, _text(field.description)))
    yield _table(["Key", "Default", "Meaning"], rows)
    for name, table in inner:
        if headings:
            yield f"### `[{name}]`\n\n{_text(type(table).__doc__ or '')}"
        elif table == getattr(RunConfig(), name, None):
            yield f"`[{name}]` is as for a run."
            continue
        yield from _keys(table, f"{name}.", headings=headings)


def _options(command: click.Command) -> Iterator[tuple[str, str]]:
    for option in command.params:
        if not getattr(option, "hidden", False):
            spelt = option.opts[0] if isinstance(option, click.Option) else option.metavar or str(option.name).upper()
            words, stated = _text(getattr(option, "help", None) or ""), getattr(option, "show_default", None)
            if (default := stated if isinstance(stated, str) else option.default) not in (None, False, Path()):
                words += f" Default: {_text(str(default))}."
            if option.envvar and option.envvar != f"FLEETGATE_{spelt.strip('-').upper().replace('-', '_')}":
                words += f" Also `{option.envvar}`."
            yield f"`{spelt}`", words.strip()


def _walk(commands: Mapping[str, click.Command], prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    """Each command, and then its subcommands."""
    for name, command in commands.items():
        yield prefix + name, command
        yield from _walk(getattr(command, "commands", {}), f"{prefix}{name} ")


def _commands(named: Mapping[str, click.Command]) -> Iterator[str]:
    """An option that many take is described once, in its most common form."""
    every, shared = dict(_walk(named)), dict[str, str]()
    for (option, words), uses in Counter(row for each in every.values() for row in _options(each)).most_common():
        if uses >= _SHARED_FROM and option.startswith("--"):
            shared.setdefault(option, words)
    yield _table(["Shared option", "Meaning"], sorted(shared.items()))
    for name, command in every.items():
        rows = list(_options(command))
        yield f"{'###' + '#' * name.count(' ')} {name}\n\n{_text(command.help or '')}"
        yield "\n".join(
            f"- {option}: {words}".removesuffix(": ") for option, words in rows if shared.get(option) != words
        )
        if also := [option for option, words in rows if shared.get(option) == words]:
            yield f"Shared: {', '.join(also)}."


def commands() -> Iterator[str]:
    root = typer.main.get_command(app)
    assert isinstance(root, click.Group)
    return _commands(root.commands)


def services() -> Iterator[str]:
    programs = {}
    for name in SERVICES:
        program = typer.Typer(add_completion=False)
        program.command()(getattr(importlib.import_module(f"fleetgate_{name}.__main__"), name))
        programs[f"fleetgate-{name}"] = typer.main.get_command(program)
    return _commands(programs)


def plan_keys() -> Iterator[str]:
    yield from _keys(StudyPlan.model_construct())
    yield f"### `[arms.LABEL]`\n\n{_text(ArmPlan.__doc__ or '')}"
    yield from _keys(ArmPlan(), "arms.LABEL.")


def pilots() -> Iterator[str]:
    plan = parse_plan(SHIPPED / "protocol.toml")
    for stage in STAGES.values():
        yield f"### {stage.title}"
        yield "\n".join(f"- {_text(rule)}" for rule in stage.describe(plan))


def _described(name: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} {name}"
    if inspect.isfunction(thing) or (isinstance(thing, type) and dataclasses.is_dataclass(thing)):
        bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        yield f"```python\n{name}{inspect.Signature(bare)}\n```"
    for paragraph in (inspect.getdoc(thing) or "").split("\n\n"):
        fields = re.findall(r"^(\w+): (.*)", paragraph, re.MULTILINE)
        yield "\n".join(f"- `{field}`: {_text(words)}" for field, words in fields) or _text(paragraph)


def api() -> Iterator[str]:
    for name in sorted(fleetgate.__all__, key=str.lower):
        yield from _described(name, thing := getattr(fleetgate, name), "##")
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            if not member.startswith("_") and isinstance(value, property) | inspect.isfunction(value):
                yield from _described(f"{name}.{member}", value, "###")


SECTIONS: dict[str, Callable[[], Iterator[str]]] = {
    "commands": commands,
    "services": services,
    "run keys": lambda: _keys(RunConfig()),
    "peer keys": lambda: _keys(PeerConfig(), headings=False),
    "coupling keys": lambda: _keys(CouplingConfig(), headings=False),
    "plan keys": plan_keys,
    "pilots": pilots,
    "api": api,
}


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- generated: (.+?) -->", lambda found: "\n\n".join(filter(None, SECTIONS[found[1]]())), markdown)
