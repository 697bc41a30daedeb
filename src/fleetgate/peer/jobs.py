"""An edge server's two steps in a round. Each is a pure function of its arguments, and runs in a worker."""

import hashlib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fleetgate.aggregate.merge.mean import weighted_average
from fleetgate.aggregate.optimiser.momentum import Momentum
from fleetgate.aggregate.settings import MomentumSettings
from fleetgate.core.errors import InputError
from fleetgate.core.tensors import State, check_shapes
from fleetgate.peer import dcmu, streams
from fleetgate.peer.checks import Checks
from fleetgate.peer.config import PeerConfig
from fleetgate.peer.messages import Fate, Offer, Receipt, Report
from fleetgate.peer.streams import Purpose
from fleetgate.peer.task import PeerTask, Probe, build_task
from fleetgate.policy.model import Parameters, decode_tensors, encode_tensors

_LARGEST_WEIGHT = 1e6
# The share of the run over which momentum grows. After its first crashes a driver could overshoot, and stand still.
_WARM_UP = 0.4


class Memory(NamedTuple):
    """What a server keeps from round to round, beside its model. It never leaves the server."""

    learner: State | None = None
    momentum: State | None = None
    heard: State | None = None  # the checks'


class Checkpoint(NamedTuple):
    """A server's round: all that it needs for the next, and that others may still ask for."""

    report: Report
    model: bytes  # its file
    offer: Offer
    memory: Memory


class LocalUpdate(NamedTuple):
    """A server's round after it has trained, and before it mixes."""

    server: int
    round: int
    from_round: int | None
    devices: int
    diverged: bool
    performance_before: float
    start: Parameters
    offer: Offer
    probe: Probe
    memory: Memory


@np.errstate(all="ignore")
def train(config: PeerConfig, server: int, round_: int, last: Checkpoint | None) -> LocalUpdate:
    """Collect from the connected devices, and train. An update that is not finite is dropped."""
    task = build_task(config)
    start, memory = task.initial(), last.memory if last else Memory()
    if last:
        stored = decode_tensors(last.model)
        start = {name: stored[name] for name in start}
    devices = np.flatnonzero(streams.uniform(config.seed, Purpose.DEVICES, config.devices, round_, server) < config.rho)
    parameters, samples, probe, state = task.train(start, server, round_, devices, memory.learner)
    momentum = dict(memory.momentum or {})
    if config.momentum and samples:
        mu = config.momentum * min(round_ / (_WARM_UP * config.rounds), 1)
        parameters = Momentum(MomentumSettings(mu=mu))(start, parameters, momentum)
    diverged = _importance(task, parameters, probe) is None
    return LocalUpdate(
        server=server,
        round=round_,
        from_round=last.report.round if last else None,
        devices=len(devices),
        diverged=diverged,
        # On this round's cases too, or a gain in driving would be mostly the difference between two sets of episodes.
        performance_before=task.performance(start, server, round_),
        start=start,
        offer=Offer(encode_tensors(start if diverged else parameters), samples),
        probe=probe,
        memory=memory if diverged else memory._replace(learner=state, momentum=momentum),
    )


@np.errstate(all="ignore")
def mix(config: PeerConfig, own: LocalUpdate, received: Mapping[int, Offer | None], links_round: int) -> Checkpoint:
    """Mix the models that can be used, in the order of their servers, and measure the result."""
    task, mine = build_task(config), decode_tensors(own.offer.parameters)
    models, sizes = {own.server: mine}, {own.server: own.offer.samples}
    importances = {own.server: _importance(task, mine, own.probe) or 0.0}
    left_out: dict[int, Fate] = {}
    for sender, offer in received.items():
        if offer is None:
            left_out[sender] = "away"
        elif (theirs := _decoded(offer, mine)) is None:
            left_out[sender] = "malformed"
        elif (importance := _importance(task, theirs, own.probe)) is None:
            left_out[sender] = "non-finite"
        else:
            models[sender], sizes[sender], importances[sender] = theirs, offer.samples, importance

    def beats_start(model: Parameters) -> bool:
        return task.performance(model, own.server, own.round) > own.performance_before

    heard, found, trust = dict(own.memory.heard or {}), {}, {}
    if config.defence.enabled:
        checks = Checks(config.defence, own.server, own.start, task.frozen, beats_start)
        for j, update in checks.review(models, heard).items():
            models[j], importances[j] = update.parameters, _importance(task, update.parameters, own.probe) or 0.0
            kept = min(update.measures["clip_factor"] * update.trust, 1.0)
            found[j], trust[j] = {"drift_ratio": update.measures.get("drift_ratio"), "kept": kept}, update.trust

    order = sorted(models)
    weights = np.full(len(order), 1 / len(order))
    if config.aggregation == "dcmu" and len(order) > 1:
        losses, data = (np.array([values[j] for j in order], np.float64) for values in (importances, sizes))
        weights = dcmu.mixing_weights(losses, data, config.dcmu)
    if min(trust.values(), default=1) < 1:
        # A model that was drawn in is nearly the start, and with its whole weight would hold this server back.
        weights *= [trust.get(j, 1) for j in order]
        weights /= weights.sum()
    parameters = weighted_average([models[j] for j in order], weights)

    receipts = [Receipt(sender=j, fate=fate) for j, fate in left_out.items()] + [
        Receipt(sender=j, fate="mixed", importance=importances[j], weight=weight, **found.get(j, {}))
        for j, weight in zip(order, weights.tolist(), strict=True)
    ]
    model, performance = task.file(parameters), task.performance(parameters, own.server, own.round)
    test, c_ind = task.test(parameters) if own.round == config.rounds - 1 else (None, None)
    report = Report(
        server=own.server,
        round=own.round,
        links_round=links_round,
        from_round=own.from_round,
        devices=own.devices,
        samples=own.offer.samples,
        diverged=own.diverged,
        receipts=sorted(receipts, key=lambda receipt: receipt.sender),
        performance=performance,
        gain=performance - own.performance_before,
        test=test,
        test_c_ind=c_ind,
        model_sha256=hashlib.sha256(model).hexdigest(),
    )
    return Checkpoint(report, model, own.offer, own.memory._replace(heard=heard))


def _decoded(offer: Offer, like: Parameters) -> Parameters | None:
    try:
        tensors = decode_tensors(offer.parameters)
        check_shapes(tensors, {name: array.shape for name, array in like.items()})
    except InputError:
        return None
    return tensors


def _importance(task: PeerTask, parameters: Parameters, probe: Probe) -> float | None:
    """None for a model that is not finite, or has all but overflowed."""
    if not all(np.abs(array).max() <= _LARGEST_WEIGHT for array in parameters.values()):
        return None
    value = dcmu.importance(task.losses(parameters, probe))
    return value if math.isfinite(value) else None
