"""Ways to play real MetaDrive episodes."""

import hashlib

import numpy as np

from fleetgate.scenarios.knobs import DrivingScenario, Knobs, Shift
from fleetgate.scenarios.streams import Streams
from fleetgate.sim.driving.episode import DrivingEpisode
from fleetgate.sim.driving.settings import DrivingSettings
from fleetgate.sim.metadrive.engine import shared_engine

SEEDS = Streams("development", 0).seeds("validation", 0, 0)
SETTINGS = DrivingSettings(maps_per_stratum=3)


def start(episode=0, shift=None, settings=SETTINGS, **levels):
    knobs = Knobs(0, 0, 0, 0, 0, 0)._replace(**levels)
    return DrivingEpisode(shared_engine(), settings, DrivingScenario("test", knobs, shift or Shift()), SEEDS[episode])


def autopilot(episode):
    return np.array(shared_engine().autopilot())


def play(episode, driver=autopilot):
    while True:
        step = episode.step(driver(episode))
        yield step
        if step.outcome:
            return


def fingerprint(number):
    """Every bit of one busy episode."""
    episode, digest = start(number, bias=0.2, ou=0.2, shock=0.2, traffic=1, geometry=1, vru=1), hashlib.sha256()
    assert episode.people
    assert episode.frame.traffic
    for step in play(episode):
        digest.update(step.observation.tobytes() + repr((step[1:], episode.frame[1:], episode.people)).encode())
    return digest.hexdigest()
