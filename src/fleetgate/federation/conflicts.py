"""Settings that cannot go together. One that would leak is refused, and never quietly dropped."""

from collections.abc import Sequence

from fleetgate.aggregate.merge.control_variates import ControlVariates
from fleetgate.aggregate.merge.dswpa import Dswpa
from fleetgate.aggregate.merge.mean import Mean
from fleetgate.aggregate.settings import DefenceSettings, ReleaseSettings
from fleetgate.core.operation import OperationSettings
from fleetgate.faults.settings import COLLUDING, Fault
from fleetgate.federation.arms import Arm
from fleetgate.privacy.settings import PrivacySettings

_LEAST_TO_MASK = 3  # of two, each could take its own update from the sum


def check_personal(arm: Arm, release: ReleaseSettings, *, driving: bool) -> None:
    if arm.merge.personal and not release.enabled:
        raise ValueError(f"the arm {arm.alias} needs release.enabled, since only a tested personal model is handed out")
    if arm.merge.personal and arm.server_ops:
        raise ValueError(f"the arm {arm.alias} has personal models, so it needs server_ops = false")
    if isinstance(arm.merge, Dswpa) and not driving:
        raise ValueError(f"the arm {arm.alias} compares the clients' vehicles, and only driving has any")


def check_conflicts(
    arm: Arm,
    clients: int,
    defence: DefenceSettings,
    privacy: PrivacySettings,
    operation: OperationSettings,
    faults: Sequence[Fault],
) -> None:
    """Raises ValueError, as a config's validators do."""
    averages, robust = isinstance(arm.merge, Mean) and not arm.pooled, defence.merge != "arm"
    if robust and not averages:
        raise ValueError(
            f"defence.merge takes the place of a mean of the uploads, and the arm {arm.alias} has no plain one"
        )
    if "learner" in arm.plugins and any(fault.kind == "reckless" for fault in faults):
        raise ValueError("the fault reckless takes the safety term out of a built-in learner, and this arm has its own")
    if (isinstance(arm.merge, ControlVariates) or arm.merge.personal) and any(f.kind in COLLUDING for f in faults):
        raise ValueError(f"clients can collude only where all train from one model alike, which {arm.alias} does not")
    if arm.pooled and any(fault.clients != [0] for fault in faults):
        raise ValueError(f"in the arm {arm.alias} only client 0 trains, so no other can have a fault")
    if defence.tolerated != "auto" and 2 * defence.tolerated >= clients:
        raise ValueError(f"defence.tolerated must be under half of the {clients} clients, not {defence.tolerated}")
    if not privacy.on:
        return
    mode = "privacy.epsilon" if privacy.noisy else "privacy.secure_aggregation"
    called = clients if arm.participation == "everyone" else (clients + 1) // 2
    clashes = {
        f"works on a mean of the updates, and the arm {arm.alias} does something else with them": not averages,
        f"works on a mean of the updates, so it excludes defence.merge = {defence.merge!r}": robust,
        "hides the uploads, so it excludes operation.keep_uploads": operation.keep_uploads,
        "covers no telemetry; set operation.telemetry = false": privacy.noisy and operation.telemetry,
        "needs equal weights, so it excludes a rule of your own": privacy.noisy and "rule" in arm.plugins,
    }
    if why := next(filter(clashes.get, clashes), None):
        raise ValueError(f"{mode} {why}")
    if privacy.secure_aggregation and called < _LEAST_TO_MASK:
        raise ValueError(f"privacy.secure_aggregation needs {_LEAST_TO_MASK} clients in each round, not {called}")
