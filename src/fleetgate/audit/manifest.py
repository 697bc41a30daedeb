"""Checking the scenario manifest: D and phi against the knobs, and the knobs against their hash and the config."""

import hashlib
import json
import math
import re
from collections.abc import Iterator
from statistics import fmean

from fleetgate.audit.arms import KNOBS
from fleetgate.audit.findings import Finding, first_difference, number
from fleetgate.store.records import Row


def _sha256(definition: Row) -> str:
    rounded = {name: round(x, 8) if isinstance(x, float) else x for name, x in definition.items()}
    return hashlib.sha256(json.dumps(rounded, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _configured(config: Row, client: int, name: str) -> Row | None:
    """A client's knobs: as listed, or those of the design's run that it is named for. None if there is no such run."""
    if isinstance(config["clients"], list):
        listed = config["clients"][client]
        knobs = {knob: float(listed[knob]) for knob in KNOBS}
        if roads := listed.get("roads"):
            knobs["geometry"] = fmean(1 - (road.count("S") + road.count("C")) / len(road) for road in roads)
        return knobs
    if not re.fullmatch(r"train/(0[0-9]|1[0-5])", name):
        return None
    a, b, c, d = (int(name[-2:]) >> bit & 1 for bit in range(4))
    levels, highs = config["driving"]["levels"], (a, b, c, d, a ^ b ^ c, b ^ c ^ d)  # E = ABC and F = BCD
    return {
        knob: float(levels["train_high"] if high else 0 if knob == "shock" else levels["train_low"])
        for knob, high in zip(KNOBS, highs, strict=True)
    }


def _fault(config: Row, client: int | None, entry: Row) -> str | None:
    """The first, from cause to effect."""
    definition = entry["definition"]
    bias, ou, shock, traffic, geometry, vru = levels = [number(definition[knob]) for knob in KNOBS]
    if not all(0 <= level <= 1 for level in levels):
        return "a knob is not between 0 and 1"
    configured = {} if client is None else _configured(config, client, entry["name"])
    if configured is None:
        return "the design has no such scenario"
    phi = {"d_dist": (bias + ou + shock) / 3, "d_traf": traffic, "d_geo": geometry, "d_sem": vru}
    return (
        first_difference(definition, configured, "the config gives")
        or first_difference(entry, {"sha256": _sha256(definition)}, "its definition gives")
        or first_difference(entry, {"phi": phi, "d": math.fsum(phi.values()) / 4}, "its knobs give")
    )


def _own_findings(own: Row, manifest: Row) -> Iterator[Finding]:
    """The config outlines a user's task, and the run's id holds the config's hash."""
    for suite in ("clients", "fit", "accept"):
        entries = manifest["clients"] if suite == "clients" else manifest["suites"][suite]
        stated = own[suite][: len(entries)] if suite == "clients" else own[suite]
        if [(e["d"], e["options"]) for e in entries] != [(e["difficulty"], e["options"]) for e in stated]:
            yield Finding(None, None, "manifest", f"the manifest's {suite} scenarios are not those of the task")


def manifest_findings(config: Row, manifest: Row) -> Iterator[Finding]:
    """At most one for each list of scenarios that the audit relies on."""
    clients = len(config["clients"]) if isinstance(config["clients"], list) else config["clients"]
    if (listed := len(manifest["clients"])) != clients:
        yield Finding(None, None, "manifest", f"the scenario manifest has {listed} clients, and the config {clients}")
        return
    if own := config.get("own_task"):
        yield from _own_findings(own, manifest)
    if config["task"] != "driving":
        return
    if fault := first_difference(manifest, {"knob_ends": config["driving"]["knobs"]}, "the config gives"):
        yield Finding(None, None, "manifest", f"in the scenario manifest, {fault}")
    for entries in (manifest["clients"], manifest["suites"]["fit"], manifest["suites"]["accept"]):
        places = ((place if entries is manifest["clients"] else None, entry) for place, entry in enumerate(entries))
        if faults := [(client, entry, why) for client, entry in places if (why := _fault(config, client, entry))]:
            client, entry, why = faults[0]
            others = f"; {len(faults)} scenarios of that list are wrong" if len(faults) > 1 else ""
            yield Finding(None, client, "manifest", f"in the manifest's scenario {entry['name']!r:.90}, {why}{others}")
