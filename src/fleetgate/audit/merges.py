"""From a round's kept uploads to its candidates: the clipping, the merge and the momentum, each done again."""

from collections.abc import Callable, Mapping

import numpy as np
import safetensors.numpy

from fleetgate.audit.defences import set_aside
from fleetgate.audit.findings import Finding, first_difference, numbers
from fleetgate.audit.plan import Plan
from fleetgate.audit.replayed import Replayed
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import Tensors, unpack_state
from fleetgate.store.interface import RunStore
from fleetgate.store.records import STATE_TENSORS, RoundRecord, upload_name

_TOLERANCE = 1e-6  # several roundings to float32: absolute up to 1, and relative above
Rule = Callable[[Vector, Vector, int], Vector]  # from the updates as rows, their weights, and f


def _average(updates: Vector, weights: Vector) -> Vector:
    return np.asarray(np.average(updates, axis=0, weights=weights if weights.any() else None))


def _ranks(updates: Vector) -> Vector:
    """In each column. Of equal values, the client with the lower id comes first."""
    return updates.argsort(axis=0, kind="stable").argsort(axis=0).astype(float)


def _trimmed(updates: Vector, weights: Vector, f: int) -> Vector:
    ranks = _ranks(updates)
    kept = (ranks >= f) & (ranks < len(updates) - f)
    shares = kept * weights[:, None]
    return np.asarray(np.average(updates, axis=0, weights=np.where(shares.any(axis=0), shares, kept)))


def _median(updates: Vector, weights: Vector, f: int) -> Vector:
    """Midway between the least value with half of the weight at or below it, and the greatest with half at or above."""
    ends = []
    for side in (updates, -updates):
        reaches = np.array([weights @ (side <= row) >= weights.sum() / 2 - 1e-12 for row in side])
        ends.append(np.where(reaches, side, np.inf).min(axis=0))
    return np.asarray((ends[0] - ends[1]) / 2)


def _geometric(updates: Vector, weights: Vector, f: int) -> Vector:
    centre = np.zeros(updates.shape[1])
    for _ in range(20):
        centre = _average(updates, weights / np.linalg.norm(updates - centre, axis=1).clip(1e-6))
    return centre


def _apart(updates: Vector) -> Vector:
    return np.array([((updates - row) ** 2).sum(axis=1) for row in updates])


def _krum(updates: Vector, weights: Vector, f: int) -> Vector:
    keep = len(updates) - f
    closeness = np.array([sum(sorted(row)[1:keep]) for row in _apart(updates).tolist()])
    chosen = _ranks(closeness) < keep
    return _average(updates[chosen], weights[chosen])


def _mixed(updates: Vector, weights: Vector, f: int) -> Vector:
    count, lengths = len(updates), np.linalg.norm(updates, axis=1)
    limit = sorted(lengths, reverse=True)[2 * f * (count - f) // count]
    cut = np.array(
        [row * limit / length if length > limit else row for row, length in zip(updates, lengths, strict=True)]
    )
    near = (_ranks(_apart(cut).T) < count - f).T
    return _trimmed(np.array([_average(cut[own], weights[own]) for own in near]), np.ones(count), f)


_RULES: dict[str, Rule] = {
    "median": _median,
    "trimmed-mean": _trimmed,
    "geometric-median": _geometric,
    "multi-krum": _krum,
    "arc-nnm": _mixed,
}


def _parameters(store: RunStore, sha256: str) -> Tensors:
    tensors = safetensors.numpy.load(store.get_blob(sha256))
    return {name: tensors[name].astype(float) for name in sorted(tensors) if not name.startswith("input.")}


def _joined(tensors: Mapping[str, Vector]) -> Vector:
    return np.concatenate([tensors[name].reshape(-1) for name in sorted(tensors)])


def _defended(plan: Plan, played: Replayed, start: Tensors, uploads: list[Tensors], before: RoundRecord | None) -> None:
    """Changes the uploads as the server's checks should have. Each drift and haste is taken from its row."""
    rows = played.record.clients
    frozen_changed = [plan.freezes_noise and (upload["log_std"] != start["log_std"]).any() for upload in uploads]
    for upload in uploads if plan.freezes_noise else ():
        upload["log_std"] = start["log_std"]
    sizes = {name: np.array([np.linalg.norm(upload[name] - start[name]) for upload in uploads]) for name in start}
    whole = np.linalg.norm(list(sizes.values()), axis=0)
    usual, values = {}, sum(tensor.size for tensor in start.values())
    for name, own in sizes.items():
        middle, of_whole = (float(np.quantile(x, 0.5, method="lower")) for x in (own, whole))
        now = max(middle, of_whole * (start[name].size / values) ** 0.5 / 2)
        usual[name] = (now + before.state["checks"]["usual_norms"][name]) / 2 if before else now
    played.expect("merge", played.record.state["checks"], {"usual_norms": usual}, "the kept uploads give")
    for place, (row, upload) in enumerate(zip(rows, uploads, strict=True)):
        ratios = {name: min(own[place] / usual[name], 1e100) if own[place] else 0.0 for name, own in sizes.items()}
        measures = {"update_norm": float(whole[place]), "size_ratio": float(max(ratios.values()))}
        if difference := first_difference(
            row, measures | {"frozen_changed": int(frozen_changed[place])}, "its upload gives"
        ):
            played.findings.append(Finding(played.round, row["client_id"], "merge", difference))
        for name, ratio in ratios.items():
            clipping = min(plan.config["defence"]["clip"] / (ratio or 1), 1)
            for factor in (clipping, row.get("drift_factor", 1), row.get("haste_factor", 1)):
                upload[name] = (start[name] + factor * (upload[name] - start[name])).astype(np.float32).astype(float)


def check_merge(plan: Plan, store: RunStore, played: Replayed) -> bool:
    """Whether it could be checked: the uploads were kept and not pruned, and the merge is not a user's or distilled."""
    record, names = played.record, [upload_name(row["client_id"]) for row in played.record.clients]
    if names[0] not in record.models or plan.arm.merge not in ("averaged", "normalised", "momentum"):
        return False
    before = store.rounds(played.round - 1, played.round, check=False)[0] if played.round else None
    has_velocity = before and before.state.get("optimiser")
    needed = [record.models[name] for name in ("prev", "agg", "avg", *names) if name in record.models]
    if any(
        store.blob_size(x) is None for x in needed + ([before.models[STATE_TENSORS]] if before and has_velocity else [])
    ):
        return False
    start, uploads = _parameters(store, record.models["prev"]), [_parameters(store, record.models[x]) for x in names]
    if plan.defended:
        _defended(plan, played, start, uploads, before)
    origin, f = _joined(start), plan.tolerated(len(uploads))
    updates = np.array([_joined(upload) - origin for upload in uploads])
    weights, aside = numbers(record.clients, "weight"), set_aside(plan, record.clients)
    kept = np.array([row["client_id"] not in aside for row in record.clients])
    if plan.robust_merge:
        rest = weights[kept] if weights[kept].any() else np.ones(kept.sum())
        step = _RULES[plan.robust_merge](updates[kept], rest, f - len(aside))
    else:
        step = _average(updates, weights)
    if plan.arm.merge == "momentum":
        mu, velocity = plan.config.get("momentum", {}).get("mu", 0.8), np.zeros(len(step))
        if before and has_velocity:
            velocity = _joined(
                unpack_state(before.state["optimiser"], store.get_blob(before.models[STATE_TENSORS]))["velocity"]
            )
        step = step + mu * (mu * velocity + step)
    due = {"avg": step}
    if plan.arm.rule != "fedavg":
        trimmed = _trimmed(updates[kept], np.ones(kept.sum()), f - len(aside))
        due = {"agg": step, "avg": trimmed if plan.trims_fallback else updates.mean(axis=0)}
    for name, own in due.items():
        gap = np.abs(_joined(_parameters(store, record.models[name])) - origin - own) / np.abs(origin + own).clip(1)
        if not gap.max() <= _TOLERANCE:
            message = f"{name} is not the stated merge of the kept uploads: a value is off by {gap.max():.3g}"
            played.findings.append(Finding(played.round, None, "merge", message))
    return True
