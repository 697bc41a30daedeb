"""What the audit asks of weights that it has rebuilt: the what-ifs, their stability, and the scenario-type check."""

from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

from fleetgate.audit.counterfactuals import NO_WHAT_IFS, client_phi, counterfactuals
from fleetgate.audit.curves import spearman
from fleetgate.audit.findings import Finding
from fleetgate.audit.plan import Channel, Plan
from fleetgate.audit.replayed import Replayed
from fleetgate.audit.scenario_type import SUPPORTED_FROM, Ridge, fit_ridge, phi_weights
from fleetgate.audit.sensitivity import STEPS, sensitivity
from fleetgate.store.records import Row

_NOTHING = "no round's weights could be rebuilt"


def no_results() -> Row:
    """For a run whose plan cannot be read."""
    unknown = ("spearman", "least_spearman", "supports_scalar_d", "phi_form")
    return {
        "counterfactuals": {"tv_gate": None, "tv_difficulty": None, "additive": False, "reason": _NOTHING},
        "direction": {"ok": None, "reason": _NOTHING},
        "stability": {"ok": None, "steps": [], "near_tie_rounds": None, "reason": _NOTHING},
        "scenario_type": dict.fromkeys(unknown) | {"rounds": 0, "alphas": [], "reason": _NOTHING},
    }


class Analysis:
    """It keeps 64 bytes for each client and round, for the percentiles, and nothing else that grows with both."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._reason = plan, NO_WHAT_IFS.get(plan.arm.rule)
        self._variations: dict[float, list[NDArray[np.float32]]] = {step: [] for step in STEPS}
        self._rank_correlations = dict.fromkeys(STEPS, 1.0)
        self._faults: set[str] = set()
        self._rounds: list[Row] = []
        self._ridges: dict[Channel, Ridge] | None = None
        self._alphas: list[Row] = []
        self._without_phi: str | None = None
        self._unranked = "the arm's score uses no expectations" if not plan.arm.relative else None
        self._totals = np.zeros((3, len(plan.clients.names)))  # rounds, weight and phi-form weight

    def add(self, played: Replayed) -> Row:
        """The round's own results. What fails is added to its findings."""
        row: Row = dict.fromkeys(("tv_gate", "tv_difficulty", "scenario_type_spearman")) | {
            "flags": [],
            "near_ties": [],
        }
        plan, columns, inputs = self._plan, played.columns, played.inputs
        if self._reason:
            return row
        if plan.refits(played.round):
            self._refit(played)
        if inputs is None or "weight" not in columns or not np.isfinite(columns["weight"]).all():
            return row
        columns = columns | {"d": inputs.d}
        rows, beta = played.record.clients, float(columns["beta_work"][0])
        ids = [client["client_id"] for client in rows]
        what_ifs = counterfactuals(plan, inputs.fit, rows, columns)
        row |= {"tv_gate": what_ifs.tv_gate, "tv_difficulty": what_ifs.tv_difficulty}

        found = sensitivity(plan, inputs, beta)
        played.findings += [Finding(played.round, ids[place], check, why) for place, check, why in found.faults]
        self._faults |= {fault.check for fault in found.faults}
        for step in STEPS:
            self._variations[step].append(np.nan_to_num(found.variations[step], nan=1.0))
            self._rank_correlations[step] = min(self._rank_correlations[step], found.rank_correlations[step])
        row |= {
            "flags": ["NEAR_TIE"] if found.near_ties else [],
            "near_ties": [ids[place] for place in found.near_ties],
        }

        if isinstance(phi := client_phi(plan, rows, columns), str):
            self._without_phi = self._without_phi or phi
        elif self._ridges and not self._unranked:
            other = phi_weights(plan, self._ridges, phi, columns, beta)
            own = columns.get("uncapped_weight", columns["weight"])  # a cap would tie ranks, on both sides
            row["scenario_type_spearman"] = spearman(own, other)
            self._totals[:, ids] += [np.ones(len(ids)), own, other]
        self._rounds.append(row)
        return row

    def _refit(self, played: Replayed) -> None:
        self._ridges = None
        if played.fit_bounds and (phi := self._plan.fit.phi) is not None and not self._unranked:
            self._ridges = {channel: fit_ridge(phi, bound) for channel, bound in played.fit_bounds.items()}
            self._alphas.append({"round": played.round} | {c.letter: ridge.alpha for c, ridge in self._ridges.items()})

    def results(self) -> Row:
        reason = self._reason or (None if self._rounds else _NOTHING)
        what_ifs = {
            name: None if reason else fmean(row[name] for row in self._rounds) for name in ("tv_gate", "tv_difficulty")
        }
        return {
            "counterfactuals": what_ifs | {"additive": False, "reason": reason or self._without_phi},
            "direction": {"ok": None if reason else "direction" not in self._faults, "reason": reason},
            "stability": {
                "ok": None if reason else "stability" not in self._faults,
                "steps": [] if reason else [self._stability(step) for step in STEPS],
                "near_tie_rounds": None if reason else sum(bool(row["near_ties"]) for row in self._rounds),
                "reason": reason,
            },
            "scenario_type": self._scenario_type(reason),
        }

    def _stability(self, step: float) -> Row:
        middle, high, most = np.percentile(np.concatenate(self._variations[step]), (50, 95, 100)).tolist()
        rho = self._rank_correlations[step]
        return {"step": step, "tv_median": middle, "tv_p95": high, "largest_change": most, "least_spearman": rho}

    def _scenario_type(self, reason: str | None) -> Row:
        rhos = [rho for row in self._rounds if (rho := row["scenario_type_spearman"]) is not None]
        supported = median(rhos) >= SUPPORTED_FROM if rhos else None
        rounds, weight, other = self._totals.tolist()
        phi_form = [
            {"client": client, "mean_weight": weight[client] / count, "mean_weight_phi": other[client] / count}
            for client, count in enumerate(rounds)
            if count and supported is False
        ]
        return {
            "spearman": median(rhos) if rhos else None,
            "least_spearman": min(rhos, default=None),
            "rounds": len(rhos),
            "supports_scalar_d": supported,
            "alphas": self._alphas,
            "phi_form": phi_form or None,
            "reason": reason or self._unranked or self._without_phi or (None if rhos else "the weights have no order"),
        }
