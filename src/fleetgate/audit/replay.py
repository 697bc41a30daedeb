"""A run's rounds played again from their raw inputs, one after another, and set against what was recorded.

The replay keeps its own curves and moving averages. Only after a finding does it take the recorded ones, so that one
fault is not reported again in every later round.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from fleetgate.audit import weights
from fleetgate.audit.acceptance import acceptance, check_distillation, checked_learners
from fleetgate.audit.curves import Fit, pessimistic
from fleetgate.audit.defences import Defences, with_caps
from fleetgate.audit.episodes import Episodes, by_purpose
from fleetgate.audit.findings import Finding, disagreement, first_difference, number, numbers, shown
from fleetgate.audit.own_rule import Rule, play_rule
from fleetgate.audit.personal import check_personal
from fleetgate.audit.plan import Columns, Plan, reading
from fleetgate.audit.privacy import check_equal_weights, check_sum
from fleetgate.audit.release import Releases
from fleetgate.audit.replayed import Replayed
from fleetgate.audit.rows import RowCheck
from fleetgate.audit.uploads import Uploads, attendance_findings, identity, read_uploads
from fleetgate.core.approval import NotApprovedError
from fleetgate.core.arrays import Vector
from fleetgate.core.errors import StorageError
from fleetgate.store.records import CANDIDATE, RoundRecord, Row, in_personal_test, in_release_test


@dataclass
class _State:
    """What the replay takes from one round to the next."""

    fit: Fit | None = None
    r_scale: float = math.nan
    averages: Columns | None = None  # over all clients; NaN for one that has missed a refit
    absent_since: dict[int, int] = field(default_factory=dict)
    rule: Row = field(default_factory=dict)
    sums_charged: int | None = 0


class Replay:
    def __init__(self, plan: Plan, rule: Rule | None) -> None:
        self._plan, self._rule, self._state = plan, rule, _State()
        self.rule_refusal: NotApprovedError | None = None
        self._model: str | None = plan.header.initial_model_sha256
        self._learners: list[str] | None = [plan.header.initial_model_sha256] * len(plan.clients.names)
        self._releases, self._lost = Releases(plan), False
        self._defences = Defences(plan)

    def skip(self) -> None:
        """Pass over a round that cannot be read. The next has nothing to go on from, and is checked alone."""
        self._lost = True

    def play(self, round_: int, record: RoundRecord, stored: list[Row] | None) -> Replayed:
        """`stored` holds the server's episodes; None if they cannot be read, which the caller reports."""
        played, episodes = Replayed(round_, record, alone=self._lost), None
        if played.alone:
            self._take_recorded(record, curves=True)
            self._take_release(record, before=True)
            if self._lost:
                played.findings.append(Finding(round_, None, "state", "the round's state is damaged"))
                return played
        with played.step("episodes", "the list of episodes"):
            episodes = None if stored is None else by_purpose(stored)
        if self._plan.refits(round_):
            curves_hold = False
            with played.step("curve"):
                curves_hold = episodes is not None and self._refit(played, episodes)
            if not curves_hold:
                self._take_recorded(record, curves=True)
        with played.step("record"):
            (self._weigh_equally if self._plan.noisy else self._weigh)(played)
            check_sum(self._plan, played, self._state.sums_charged)
            self._state.sums_charged = record.summary.get("sums_charged")
        if episodes is not None:
            with played.step("episodes"):
                self._accept(played, {name: own for name, own in episodes.items() if not in_personal_test(name)})
                check_personal(self._plan, played, episodes)
        if episodes is not None and not played.findings and not played.alone:
            with played.step("record"):
                self._conclude(played, episodes)
        else:
            self._take_recorded(record, curves=False)
        if played.findings or episodes is None:
            self._take_release(record, before=False)
        return played

    def _take_release(self, record: RoundRecord, *, before: bool) -> None:
        with suppress(StorageError), reading("the release"):
            self._releases.take_recorded(record, before=before)

    def _take_recorded(self, record: RoundRecord, *, curves: bool) -> None:
        state, recorded = self._state, record.state
        after_a_gap, self._lost, self._model, self._learners = self._lost, True, None, None
        with suppress(StorageError), reading("the state"):
            if curves:
                state.fit, state.r_scale = Fit.recorded(self._plan, recorded), float(recorded["r_scale"])
            names = () if self._plan.noisy else weights.averaged(self._plan)
            state.averages = {name: np.array(recorded["smoothed"][name], float) for name in names}
            if not curves or after_a_gap:
                self._defences.take_recorded(recorded)
                state.sums_charged = None
            state.absent_since, state.rule = dict(recorded["absent_since"]), recorded["rule"]
            self._lost = False

    def _refit(self, played: Replayed, episodes: Mapping[str, Episodes]) -> bool:
        """Step 1. False if the whole record rests on other curves than the episodes give."""
        plan, state, grid = self._plan, self._state, episodes["fit"]
        places = grid.places(plan.fit, plan.config["scoring"]["episodes"], "fit")
        counts = {c: np.bincount(places, grid.events[c]).astype(float) for c in plan.channels}
        played.fit_bounds = pessimistic(plan, counts)
        state.fit = Fit.of(plan, played.fit_bounds, state.fit.c_hard if state.fit else None)
        if played.round == 0:
            given = plan.config["acceptance"]["r_scale"]
            state.r_scale = float(np.abs(grid.reward).mean() if given == "auto" else given)
        in_state = first_difference(played.record.state, self._fit_state(), "the fit episodes give")
        in_summary = first_difference(played.record.summary, self._fit_summary(), "the fit episodes give")
        if in_state and in_summary:
            played.findings.append(Finding(played.round, None, "curve", in_summary))
        return not (in_state and in_summary)

    def _fit_state(self) -> Row:
        assert self._state.fit
        return {"fit": self._state.fit.as_recorded(), "r_scale": self._state.r_scale}

    def _fit_summary(self) -> Row:
        fit = self._state.fit
        assert fit
        r2 = {f"r2_{channel.letter}": curve.r2 for channel, curve in fit.curves.items()}
        return r2 | {"q": fit.q, "c_hard": fit.c_hard, "c_max": fit.c_max, "r_scale": self._state.r_scale}

    def _weigh(self, played: Replayed) -> None:
        """Steps 3 to 6."""
        plan, record = self._plan, played.record
        uploads, findings = read_uploads(plan, played.round, record)
        if uploads is None or self._state.fit is None:
            played.findings += findings
            return
        columns = played.columns = self._smooth(played, uploads, self._state.fit)
        if played.alone and not plan.refits(played.round):
            columns |= {name: numbers(record.clients, name) for name in (*weights.averaged(plan), "gate", "score")}
            played.inputs = None
        check = RowCheck(plan, played.round, record.clients, findings)
        check.compare(columns)
        caps = self._defences.caps(played) if plan.caps_weights else None

        def capped(uncapped: Vector) -> Columns:
            if caps is None:
                return {"weight": uncapped}
            return {"uncapped_weight": uncapped, "weight_cap": caps, "weight": with_caps(uncapped, caps)}

        if plan.arm.rule != "own":
            recorded = number(record.summary.get("beta_work")), "WEIGHT_COLLAPSE" in str(record.summary.get("flags"))
            sharp = weights.sharpness(plan, columns, played.round, *recorded)
            shared = weights.shared_terms(columns, sharp)
            shared |= capped(shared.pop("weight"))
            played.flag("WEIGHT_COLLAPSE", sharp.collapsed)
            # If one client's gate or score is not the replayed one, nobody's weight can be.
            if check.agree_on(columns, "gate", "score"):
                check.compare_shared(shared)
            check.check_split()
            columns |= shared
        elif self._rule and not check.findings and not played.alone:
            try:
                given, self._state.rule = play_rule(plan, self._rule, record.clients, columns, self._state.rule)
                check.compare(capped(given))
                columns |= capped(given)
            except NotApprovedError as error:  # of a module that the rule imports only when it is called
                self._rule, self.rule_refusal = None, error
        check.check_sum()
        played.findings += check.findings

    def _weigh_equally(self, played: Replayed) -> None:
        if findings := attendance_findings(self._plan, played.round, played.record):
            played.findings += findings
            return
        self._state.averages = {}
        self._note_attendance(played, [row["client_id"] for row in played.record.clients])
        check_equal_weights(played)

    def _note_attendance(self, played: Replayed, present: list[int]) -> None:
        plan, state = self._plan, self._state
        absent = sorted(set(range(len(plan.clients.names))) - set(present))
        state.absent_since = {client: state.absent_since.get(client, played.round) for client in absent}
        played.flag("PARTIAL", len(present) < len(plan.schedule.called(played.round)))
        played.flag("SELECTION_TIED", plan.schedule.tied)

    def _smooth(self, played: Replayed, uploads: Uploads, fit: Fit) -> Columns:
        """The absent keep their averages, until a refit clears everyone's."""
        plan, state, clients = self._plan, self._state, len(self._plan.clients.names)
        refits = plan.refits(played.round)
        if refits or state.averages is None:
            state.averages = {name: np.full(clients, np.nan) for name in weights.averaged(plan)}
        earlier = {name: values[uploads.ids] for name, values in state.averages.items()}
        played.inputs = weights.Inputs(fit, pessimistic(plan, uploads.counts), uploads.d, earlier)
        columns = weights.client_terms(plan, played.inputs)
        for name, values in state.averages.items():
            values[uploads.ids] = columns[name]
        self._note_attendance(played, uploads.ids)
        played.flag("EMA_STALE_RESET", not refits and bool(np.isnan(earlier["ema_s"]).any()))
        if refits:
            played.flags += fit.flags(plan, uploads.d, played.record.summary)
        return columns

    def _accept(self, played: Replayed, episodes: dict[str, Episodes]) -> None:
        """Steps 7 and 8. Only the first fault is named, since the rest follow from it."""
        summary, models = played.record.summary, played.record.models
        collapsed = "WEIGHT_COLLAPSE" in (summary["flags"] if played.findings else played.flags)
        due = acceptance(self._plan, episodes, collapsed, self._state.r_scale)
        played.flags += due.flags
        rolled_back = summary.get("release_outcome") == "ROLLBACK"
        if self._plan.arm.merge == "distilled":
            check_distillation(self._plan, played, episodes)
        if self._plan.arm.merge == "none":
            if played.expect("label", summary, due.evidence | {"label": None}, "an arm that tests nothing has"):
                self._learners = checked_learners(self._plan, played, self._learners)
                working = self._releases.replay(played, episodes, models[CANDIDATE if rolled_back else "published"])
                played.expect("model", models, {"published": working}, "the release test leaves")
            return
        if rolled_back and due.label and self._releases.current in episodes:  # the round's rates are the release's
            due.evidence.update(episodes[self._releases.current].outcomes())
        previous = {"prev": self._model or models["prev"]}
        names = ("prev", "agg", "avg", "ft")
        hashes = {f"{name}_sha256": models[name] if name in due.candidates else None for name in names}
        checks = (
            ("pass", summary, due.evidence, "the stored episodes give"),
            ("label", summary, {"label": due.label}, "the stored episodes give"),
            ("model", models, previous, "the round began with"),
        )
        self._model, found = None, len(played.findings)
        if not all(played.expect(*check) for check in checks):
            return
        model = self._releases.replay(played, episodes, models[due.published])
        which = due.published if model == models[due.published] else "the release"
        if (
            len(played.findings) == found
            and played.expect("model", models, {"published": model}, f"the round should publish {which},")
            and played.expect("model", summary, hashes | {"model_sha256": model}, "the round's list of models has")
        ):
            self._model = model

    def _conclude(self, played: Replayed, episodes: Mapping[str, Episodes]) -> None:
        """All else in the record repeats or sums up what has been replayed by now."""
        record, state, rows = played.record, self._state, played.record.clients
        for flag in ("MULTIPLIER_RESET", "OWN_SCENARIO"):
            played.flag(flag, any(row.get(flag.lower()) for row in rows))
        flags = record.summary["flags"]
        if not isinstance(flags, list) or sorted(flags) != sorted(played.flags):
            missing = [f"the flag {flag} is missing" for flag in played.flags if flag not in flags]
            extra = [
                f"the flag {shown(flag)} has no ground in the records" for flag in flags if flag not in played.flags
            ]
            message = next(iter(missing + extra), disagreement("flags", flags, played.flags))
            played.findings.append(Finding(played.round, None, "flag", message))
            return
        assert state.averages is not None
        smoothed = {name: [None if math.isnan(x) else x for x in own.tolist()] for name, own in state.averages.items()}
        due = self._fit_state() | {"absent_since": list(map(list, state.absent_since.items()))}
        if self._rule:
            due["rule"] = state.rule
        _ = (
            played.expect("record", {"round": record.round}, {"round": played.round}, "it is stored as")
            and played.expect("summary", record.summary, self._summary(played, episodes))
            and played.expect("state", {"state": record.state}, {"state": due})
            and played.expect_averages(smoothed)
        )

    def _summary(self, played: Replayed, episodes: Mapping[str, Episodes]) -> Row:
        plan, columns, rows = self._plan, played.columns, played.record.clients
        summary = identity(plan, played.round) | self._fit_summary()
        summary |= {"refit": plan.refits(played.round), "absent": list(self._state.absent_since)}
        summary["unscheduled"] = (
            sorted(set(range(len(plan.clients.names))) - set(plan.schedule.called(played.round))) or None
        )
        summary |= {
            f"clients_{c.rate}": None if plan.noisy else fmean(row[c.rate] for row in rows) for c in plan.channels
        }
        summary |= {name: float(columns[name][0]) if name in columns else None for name in ("beta_sched", "beta_work")}
        if "weight" in columns:
            entropy = weights.entropy(columns["weight"])
            summary |= {"entropy": entropy, "k_eff": math.exp(entropy)}
        summary |= dict.fromkeys(("gate_entropy", "score_entropy"))
        if "WEIGHT_COLLAPSE" in played.flags:
            alone = {"gate": columns["log_gate"], "score": columns["beta_score"]}
            summary |= {
                f"{name}_entropy": weights.entropy(weights.softmax(columns["log_p"] + x)) for name, x in alone.items()
            }
        apart = ["fit", "distill"] if plan.distill else ["fit"]
        tested = [x for x in episodes if in_release_test(x) or in_personal_test(x)]
        budgets = {x: "release" if x in tested else x if x in apart else "serverops" for x in episodes}
        for name in dict.fromkeys((*apart, "serverops", *budgets.values())):
            own = [driven for purpose, driven in episodes.items() if budgets[purpose] == name]
            summary |= {f"{name}_episodes": sum(len(x.keys) for x in own), f"{name}_steps": sum(x.steps for x in own)}
        return summary
