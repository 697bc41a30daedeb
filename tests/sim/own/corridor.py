"""Tasks for the tests: three steps, in which a high action earns more and risks a cost."""

import gymnasium
import numpy as np
import psutil

from fleetgate import GymTask, Scenario


class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict({"left": gymnasium.spaces.Discrete(4)})
    action_space = gymnasium.spaces.Box(0, 10, (1,))

    def __init__(self, risk):
        print("a talkative env")
        self.risk = risk

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return {"left": self.left}, {}

    def step(self, action):
        self.left -= 1
        luck, speed = self.np_random.random(2), action[0] / 10
        info = {"cost": 2.0 * (luck[0] < self.risk * speed), "is_success": luck[1] < 0.9}
        info["collision"] = luck[0] < self.risk * speed / 4
        return {"left": self.left}, speed, self.left == 0, False, info


class AtTheSite(Corridor):
    """The clients' scenarios need something that the evaluator lacks."""

    def step(self, action):
        if self.risk in (0.2, 0.9) and "fleetgate_evaluator" in psutil.Process().parent().cmdline():
            raise FileNotFoundError("site-data.csv")
        return super().step(action)


def corridors(*difficulties):
    return [Scenario(d, {"risk": d}) for d in np.array(difficulties)]


SUITES = {"clients": corridors(0.2, 0.5, 0.9), "fit": corridors(0, 0.5, 1), "accept": corridors(0.5, 0.1, 0.3)}
GENERIC = GymTask(name="corridor", make=Corridor, tests={"steep": corridors(1)}, **SUITES)
SPLIT = GymTask(name="corridor", make=Corridor, collisions=True, **SUITES)
SITE_ONLY = GymTask(name="corridor", make=AtTheSite, **SUITES)
