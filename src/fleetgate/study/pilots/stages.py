"""The stages before the lock, in order. Each name is also the stage's table under [pilots]."""

from fleetgate.study.pilots import p0, p1, p2, tuning
from fleetgate.study.pilots.stage import Stage

STAGES: dict[str, Stage] = {
    "p0": Stage("P0: throughput, thresholds and disturbances", p0.describe, p0.work, p0.play),
    "p1": Stage("P1: the cap, d_safe and PASS", p1.describe, p1.work, p1.play),
    "tuning": Stage("Tuning", tuning.describe, tuning.work, tuning.play),
    "p2": Stage("P2: power and N", p2.describe, p2.work, p2.play),
}
