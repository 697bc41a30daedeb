"""Auditing a stored run, a round at a time, so that it can keep up with one that is being played."""

import hashlib
import json
import math
from contextlib import suppress

import numpy as np

from fleetgate.audit.analysis import Analysis
from fleetgate.audit.findings import Finding, numbers
from fleetgate.audit.own_rule import load_rule
from fleetgate.audit.plan import read_plan, reading
from fleetgate.audit.replay import Replay, Replayed
from fleetgate.audit.report import fingerprint
from fleetgate.errors import InputError, StorageError
from fleetgate.store.contents import server_episodes
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import FORMAT_VERSION, RoundRecord, Row, RunHeader

_MAX_FINDINGS = 50
_ERRORS = ("e_inf", "e_1", "sum_error")


def _config_sha256(header: RunHeader) -> str:
    identity = {"operation": None, "initial_model": header.initial_model_sha256, "rule": header.rule_sha256}
    return hashlib.sha256(json.dumps(header.config | identity, sort_keys=True).encode()).hexdigest()


def _errors(played: Replayed) -> Row:
    """Of the recorded weights. None where a round has no such number."""
    errors = dict.fromkeys(_ERRORS, math.nan)
    with suppress(StorageError), reading("the weights"):
        recorded = numbers(played.record.clients, "weight")
        errors["sum_error"] = abs(math.fsum(recorded) - 1)
        gaps = np.abs(recorded - played.columns["weight"])
        errors |= {"e_inf": float(gaps.max()), "e_1": float(gaps.sum())}
    return {name: error if math.isfinite(error) else None for name, error in errors.items()}


class Auditor:
    def __init__(self, store: RunStore) -> None:
        """Raises InputError for a run that the audit does not know how to check."""
        self._store, self._plan, self._findings, self._found = store, read_plan(store), list[Finding](), 0
        self._rounds: list[Row] = []
        self._last: str | None = None
        self._rule_missing, rule = False, None
        if _config_sha256(store.header) != store.header.config_sha256:
            self._note([Finding(None, None, "config", "the config no longer matches the hash that the run began with")])
        if self._plan.arm.rule == "own":
            try:
                with reading("the config"):
                    rule = load_rule(self._plan)
            except InputError as error:
                self._rule_missing = True
                self._note([Finding(None, None, "rule", f"the weights were not checked: {error}")])
        self._replay, self._analysis = Replay(self._plan, rule), Analysis(self._plan)

    @property
    def rounds_audited(self) -> int:
        return len(self._rounds)

    @property
    def ok(self) -> bool:
        return not self._found

    def catch_up(self) -> None:
        """Audit the rounds that are new. If the store goes away meanwhile, this can be called again."""
        for round_ in range(self.rounds_audited, self._store.rounds_done()):
            row, findings = self._audit(round_)
            self._note(findings)
            self._rounds.append({"round": round_, "ok": not findings} | dict.fromkeys(_ERRORS) | row)

    def finish(self) -> None:
        """Catch up, and see that a completed run has all its rounds."""
        completed = self._store.status().state == "completed"  # first: it may complete meanwhile
        self.catch_up()
        done, planned = self.rounds_audited, self._plan.config.get("rounds")
        if completed and done != planned and not any(finding.check == "missing" for finding in self._findings):
            self._note(
                [Finding(done, None, "missing", f"the run is completed, but has {done} of its {planned} rounds")]
            )

    def _audit(self, round_: int) -> tuple[Row, list[Finding]]:
        record: RoundRecord | None = None
        episodes, findings = None, []
        try:
            with reading("the round's record"):
                if record := next(iter(self._store.rounds(round_, round_ + 1)), None):
                    episodes = server_episodes(self._store, record)
                else:
                    findings.append(Finding(round_, None, "missing", "the round is missing"))
        except StoreDownError:
            raise
        except StorageError as error:
            findings.append(Finding(round_, None, "episodes" if record else "record", str(error)))
        if record and not findings and not isinstance(episodes, list):
            episodes, findings = None, [Finding(round_, None, "episodes", "the list of episodes is damaged")]
        self._last, row = None, Row()
        if record is None:
            self._replay.skip()
            return row, findings
        played = self._replay.play(round_, record, episodes)
        with played.step("record"):
            self._last = fingerprint(record)
            row = self._analysis.add(played)
        return _errors(played) | row, findings + played.findings

    def _note(self, findings: list[Finding]) -> None:
        self._found += len(findings)
        self._findings += findings[: _MAX_FINDINGS - len(self._findings)]

    def report(self) -> Row:
        verdict = "failed" if self._found > self._rule_missing else "incomplete" if self._rule_missing else "passed"
        errors = {
            name: max((row[name] for row in self._rounds if row[name] is not None), default=None) for name in _ERRORS
        }
        return {
            "format_version": FORMAT_VERSION,
            "run_id": self._plan.header.run_id,
            "ok": self.ok,
            "verdict": verdict,
            "independent": self._plan.arm.rule != "own",
            "rounds_audited": self.rounds_audited,
            **errors,
            "findings": [finding._asdict() for finding in self._findings],
            "findings_omitted": self._found - len(self._findings),
            **self._analysis.results(),
            "rounds": list(self._rounds),
            "last_round_sha256": self._last,
        }


def audit(store: RunStore) -> Row:
    """The report on the rounds that the run has now. Nothing is written."""
    auditor = Auditor(store)
    auditor.finish()
    return auditor.report()
