"""The record of which scenarios a run used, and why each was picked."""

from collections.abc import Mapping, Sequence
from typing import Any

from fleetgate.scenarios.difficulty import components, difficulty
from fleetgate.scenarios.knobs import DrivingScenario, KnobEnds, definition_sha256
from fleetgate.scenarios.levels import SuiteLevels
from fleetgate.scenarios.suites import Pick, suite_picks


def _entry(scenario: DrivingScenario, pick: Pick | None) -> dict[str, Any]:
    return {
        "name": scenario.name,
        "sha256": definition_sha256(scenario.definition()),
        "definition": scenario.definition(),
        "phi": components(scenario.knobs)._asdict(),
        "d": difficulty(scenario.knobs),
        "target": [float(x) for x in pick.target] if pick and pick.target else None,
        "distance": pick.distance if pick else None,
    }


def scenario_manifest(
    ends: KnobEnds,
    levels: SuiteLevels,
    clients: Sequence[DrivingScenario],
    suites: Mapping[str, Sequence[DrivingScenario]],
) -> dict[str, Any]:
    picks = suite_picks(ends, levels)
    return {
        "knob_ends": ends.model_dump(),
        "clients": [_entry(scenario, None) for scenario in clients],
        "suites": {
            name: [_entry(s, picks[name][i] if name in picks else None) for i, s in enumerate(suite)]
            for name, suite in suites.items()
        },
    }
