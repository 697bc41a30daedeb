"""The aggregator's metrics. A run's counts are read from its records, so no restart loses or repeats one."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from prometheus_client.core import Metric

from fleetgate.aggregate.acceptance import Label
from fleetgate.aggregate.acceptance.pass_test import CONDITIONS
from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.release import Outcome
from fleetgate.aggregate.suspicion import Ground
from fleetgate.federation.interfaces import Cause
from fleetgate.federation.progress import STAGES
from fleetgate.federation.release_text import falling_safety
from fleetgate.federation.server.dispatch import Dispatcher
from fleetgate.federation.server.monitor import Monitor, RunView
from fleetgate.federation.summary import pass_power, training_health
from fleetgate.rpc.counters import PHASE_SECONDS
from fleetgate.rpc.metrics import counter, gauge, of_run
from fleetgate.store.columns import CANDIDATES
from fleetgate.store.records import Row, State

_FLAGS = (
    *("FT_APPLIED", "FT_ROLLBACK", "WEIGHT_COLLAPSE", "PARTIAL", "EMA_STALE_RESET", "MULTIPLIER_RESET", "OWN_SCENARIO"),
    *(f"FIT_{kind}_{channel.letter.upper()}" for kind in ("FALLBACK", "WEAK") for channel in CHANNELS),
    *("FIT_SUPPORT_WEAK", "SELECTION_TIED", "UNCONDITIONAL", "DROPOUT", "SUM_REFUSED", "BUDGET_SPENT"),
)


class PhaseClock:
    """Charges the time between two reports of progress to the stage of the first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._since: tuple[str, float] | None = None

    def __call__(self, progress: Mapping[str, Any] | None) -> None:
        with self._lock:
            now = time.monotonic()
            if self._since:
                PHASE_SECONDS.labels(self._since[0]).inc(now - self._since[1])
            self._since = (progress["stage"], now) if progress else None


def aggregator_metrics(dispatcher: Dispatcher, monitor: Monitor) -> Iterator[Metric]:
    host, orders, failure = dispatcher.host, monitor.orders, dispatcher.unrecorded
    failed = [*monitor.failed, *([failure.order.run_id] if failure else [])]
    up = {(kind.lower(),): is_up for kind, is_up in monitor.up.items()}
    yield gauge("store_up", "Whether a store answers", up, "store")
    yield gauge("queued_runs", "Runs queued or in play", {(): sum(order.outcome == "open" for order in orders)})
    yield gauge("run_failed", "A run failed, and was not resumed or stopped", {(id_,): 1 for id_ in failed}, "run_id")
    inbox, progress = host.inbox, host.progress
    yield gauge("playing", "Whether this aggregator plays a run", {(): bool(inbox and progress)})
    if view := monitor.view:
        state = "failed" if failure and failure.order.run_id == view.run_id else view.status.state
        yield from of_run(view.run_id, _recorded(view, state))
    yield from _release_news(monitor.recent_views())
    if inbox and progress:
        clients = {(str(client),): liveness for client, liveness in enumerate(inbox.liveness())}
        silence = {client: liveness.silent_seconds for client, liveness in clients.items()}
        awaited = {client: liveness.awaited for client, liveness in clients.items()}
        live = [
            gauge("phase", "The phase in hand", {(stage,): stage == progress["stage"] for stage in STAGES}, "phase"),
            gauge("steps_per_second", "Simulator steps a second, in all", {(): progress["steps_per_second"]}),
            gauge("seconds_since_progress", "Since any work was done", {(): progress["seconds_since_progress"]}),
            gauge("client_silence_seconds", "Since a client was last heard from", silence, "client"),
            gauge("client_awaited", "Whether the round waits for a client", awaited, "client"),
        ]
        yield from of_run(inbox.run_id, live)


def _recorded(view: RunView, state: str) -> Iterator[Metric]:
    rounds, config = view.summaries, view.config
    yield gauge("run_state", "The run's status", {(name,): name == state for name in get_args(State)}, "state")
    yield gauge("rounds_done", "Rounds finished", {(): len(rounds)})
    yield gauge("rounds_planned", "Rounds in the run", {(): config.rounds})
    labels, flags = Counter(row["label"] for row in rounds), Counter(flag for row in rounds for flag in row["flags"])
    failures = Counter((name, test) for row in rounds for name in CANDIDATES for test in row.get(f"{name}_failed", ()))
    failures.update({(name, test): 0 for name in CANDIDATES for test in CONDITIONS})
    yield counter("decisions", "Rounds by label", {(label,): labels[label] for label in get_args(Label)}, "label")
    yield counter("flags", "Rounds by flag", {(flag,): flags[flag] for flag in (*_FLAGS, *flags)}, "flag")
    yield counter("pass_failures", "Conditions of PASS that failed", failures, "candidate", "condition")
    if health := training_health(rounds, config):
        breached = {(mark,): mark in health.breached for mark in health.shares}
        yield gauge("health_breached", "Whether a share is outside its limit", breached, "mark")
    if power := pass_power(rounds, config):
        yield gauge("pass_weak", "Whether PASS has too little power at this n_eval", {(): power["weak"]})
    if view.release and view.release["bound"]:
        yield from _release(view, view.release)
    if view.trust:
        yield from _trust(view, view.trust)
    if rounds:
        yield from _last_round(view)


def _trust(view: RunView, trust: Row) -> Iterator[Metric]:
    clients, barred = range(view.config.client_count), {each["client"] for each in trust["barred"]}
    if trust["defended"]:
        named = {(each["client"], each["ground"]) for each in trust["accusations"]}
        suspects = {(str(c), ground): (c, ground) in named for c in clients for ground in get_args(Ground)}
        yield gauge("client_suspect", "Whether a client is a suspect, on that ground", suspects, "client", "ground")
    yield gauge(
        "client_barred", "Whether an operator has barred it", {(str(c),): c in barred for c in clients}, "client"
    )
    causes = Counter(cause for row in view.summaries for cause in row.get("left_out_causes", ()))
    yield counter("left_out", "Clients left out of a round", {(c,): causes[c] for c in get_args(Cause)}, "cause")
    if budget := trust["privacy"]:
        yield gauge("epsilon_spent", "Of the budget of privacy", {(): budget["epsilon"]})
        yield gauge("epsilon_target", "The budget of privacy", {(): budget["target_epsilon"]})


def _release(view: RunView, release: Row) -> Iterator[Metric]:
    outcomes = Counter(row.get("release_outcome") for row in view.summaries)
    yield counter("release_tests", "Release tests", {(name,): outcomes[name] for name in get_args(Outcome)}, "outcome")
    yield gauge(
        "release_round",
        "The release's round; -1 for the start",
        {(): -1 if release["round"] is None else release["round"]},
    )
    yield gauge("release_by_hand", "Whether a person chose it", {(): release["reason"] is not None})
    against = release["against_start"] or {}
    rates = {
        (model, rate): against.get(rate, {}).get(model)
        for model in ("start", "release")
        for rate in ("sr", "cr", "c_ind")
    }
    yield gauge("release_rate", "The release and the start, in the release's test", rates, "model", "rate")


def _release_news(views: list[RunView]) -> Iterator[Metric]:
    events: dict[tuple[str, str], int] = {}
    falling: dict[tuple[str], bool] = {}
    for view in views:
        outcomes = Counter(row.get("release_outcome") for row in view.summaries)
        by_hand = Counter(each.how for each in view.releases)
        events["release", view.run_id] = outcomes["RELEASE"] + by_hand["promotion"]
        events["rollback", view.run_id] = outcomes["ROLLBACK"] + by_hand["rollback"]
        test = view.release and view.release["latest_test"]
        falling[(view.run_id,)] = bool(test and falling_safety(test))
    yield counter("release_events", "Releases and rollbacks, by test or by hand", events, "event", "run_id")
    yield gauge("safety_falling", "Whether the latest test found the working model less safe", falling, "run_id")


def _last_round(view: RunView) -> Iterator[Metric]:
    last, rows = view.summaries[-1], {row["client_id"]: row for row in view.clients}
    clients = {(str(client),): rows.get(client, {}) for client in range(view.config.client_count)}
    yield gauge("client_weight", "A client's weight", {c: row.get("weight", 0) for c, row in clients.items()}, "client")
    yield gauge("client_gate", "A client's gate", {c: row.get("gate") for c, row in clients.items()}, "client")
    yield gauge("client_present", "Whether a client took part", {c: bool(row) for c, row in clients.items()}, "client")
    yield gauge("effective_clients", "exp(H) of the weights", {(): last["k_eff"]})
    yield gauge("c_max", "The cap on CR", {(): last["c_max"]})
    yield gauge("round_seconds", "How long the last round took", {(): last["seconds"]})
    reported = {(rate,): last.get(f"clients_{rate}") for rate in ("sr", "cr", "v")}
    yield gauge("clients_rate", "The mean of the clients' own scores", reported, "rate")
    rates = {(rate,): last.get(rate) for rate in ("sr", "cr", "c_ind")}
    yield gauge("published_rate", "The working model on the accept episodes", rates, "rate")
