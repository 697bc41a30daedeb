"""What the key `estimator` names: a fitted model, a made-up system's own part, or a user's function."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fleetgate.core.errors import InputError
from fleetgate.coupling import synthetic
from fleetgate.coupling.config import CouplingConfig
from fleetgate.coupling.ekf import Estimator, fit_estimator
from fleetgate.coupling.own_estimator import own_estimator, source_sha256
from fleetgate.coupling.problem import ClientData

OWN_BLOCK, OWN_SHARE, FITTED = KINDS = ("own-block", "own-share", "fitted")
OF_DEMOS = {f"{kind} of {system}": (kind, system) for kind in (OWN_BLOCK, OWN_SHARE) for system in synthetic.SYSTEMS}
_system = lru_cache(1)(synthetic.system)  # each of its clients asks for it


def estimator_of(data: ClientData) -> Estimator:
    config, split = data.config, data.timeline.split
    if config.estimator in OF_DEMOS:
        return _own_part(data)
    observed = data.observed._replace(values=data.observed.values[:split])
    own = None if config.estimator == FITTED else own_estimator(config.estimator, data.folders, observed)
    return own or fit_estimator(observed.values, data.timeline.follows[:split], config.latents)


def _own_part(data: ClientData) -> Estimator:
    kind, name = OF_DEMOS[data.config.estimator]
    system = _system(synthetic.SYSTEMS[name], data.config.seed)
    for observed, block in zip(system.observed, system.own_blocks(shared=kind == OWN_SHARE), strict=True):
        if np.array_equal(observed.values, data.observed.values):
            return block
    raise InputError(f"the estimator {data.config.estimator!r} is only for that system of the own-block demo")


def estimator_sha256(config: CouplingConfig, folders: Sequence[str]) -> str | None:
    """Of a user's source."""
    return None if config.estimator in (FITTED, *OF_DEMOS) else source_sha256(config.estimator, folders)
