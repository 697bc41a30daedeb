"""Variants times seeds, with each result a line of a file, so that only the missing ones are played."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fleetgate.core.processes import available_cores

Result = dict[str, Any]
Play = Callable[[str, int], Result]


def record(file: Path, play: Play, variant: str, seed: int) -> None:
    line = json.dumps({"variant": variant, "seed": seed} | play(variant, seed))
    with file.open("a") as out:
        out.write(line + "\n")


def _recorded(file: Path) -> dict[tuple[str, int], Result]:
    return {(row["variant"], row["seed"]): row for row in map(json.loads, file.read_text().splitlines())}


def results(file: Path, play: Play, variants: Iterable[str], seeds: Sequence[int]) -> dict[str, list[Result]]:
    file.touch()
    missing = [(variant, seed) for seed in seeds for variant in variants if (variant, seed) not in _recorded(file)]
    with ThreadPoolExecutor(available_cores()) as threads:
        list(threads.map(lambda trial: record(file, play, *trial), missing))
    return {variant: [_recorded(file)[variant, seed] for seed in seeds] for variant in variants}
