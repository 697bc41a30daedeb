"""PID-Lagrangian: LPPO-Lag, with a PID controller for its multiplier (Stooke and others, arXiv 2007.03964).

LPPO-Lag's multiplier is the integral term alone, so it swings round its goal. The other two terms damp that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fleetgate.core.tensors import State
from fleetgate.learn.lppo_lag import LppoLag, next_multiplier
from fleetgate.learn.settings import PidSettings


@dataclass(frozen=True)
class PidLagrangian(LppoLag):
    """lambda = clip(I + kp e + kd max(e - e_before, 0), 0, lambda_max), for a running mean e of C_ind - d_safe."""

    name = "pid-lagrangian"
    pid: PidSettings = PidSettings()

    def update_multiplier(self, unsafe: Sequence[bool], state: State) -> None:
        if not unsafe:
            return
        pid, before = self.pid, state["excess"]
        state["integral"] = next_multiplier(state["integral"], unsafe, self.lagrangian)
        state["excess"] = excess = pid.memory * before + (1 - pid.memory) * (fmean(unsafe) - self.lagrangian.d_safe)
        wanted = state["integral"] + pid.kp * excess + pid.kd * max(excess - before, 0.0)
        state["multiplier"] = min(max(wanted, 0.0), self.lagrangian.lambda_max)

    def initial_state(self) -> State:
        return super().initial_state() | {"integral": self.lagrangian.lambda_start, "excess": 0.0}
