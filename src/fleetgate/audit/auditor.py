"""Auditing a stored run, a round at a time, so that it can keep up with one that is being played."""

import hashlib
import json
import math
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from fleetgate.audit.analysis import Analysis, no_results
from fleetgate.audit.findings import Finding, numbers
from fleetgate.audit.manifest import manifest_findings
from fleetgate.audit.merges import check_merge
from fleetgate.audit.own_rule import Rule, load_rule
from fleetgate.audit.plan import Plan, planned_rounds, read_manifest, read_plan, reading
from fleetgate.audit.replay import Replay
from fleetgate.audit.replayed import Replayed
from fleetgate.core.errors import InputError, StorageError
from fleetgate.store.contents import server_episodes
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import FORMAT_VERSION, ChecksumError, RoundRecord, Row, RunHeader
from fleetgate.store.verdicts import MANIFEST, fingerprint, plan_fingerprint

_MAX_FINDINGS = 50
_ERRORS = ("e_inf", "e_1", "sum_error")
_RULE_LEFT = "all but the weights checks out; `fleetgate audit RUN` replays your rule to check those too"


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
    def __init__(self, store: RunStore, *, replay_rule: bool = True) -> None:
        """Raises InputError for a run that the audit does not know how to check.

        Without `replay_rule`, a user's rule is neither imported nor called.
        """
        self._store, self._findings, self._found = store, list[Finding](), 0
        self._rounds: list[Row] = []
        self._missing, self._cut_short, self._rule_missing = 0, False, False
        self._plan_sha256, plan = plan_fingerprint(store), self._read_plan()
        self._plan, self._merges = plan, 0
        self._own = plan is not None and plan.arm.rule == "own"
        self._rule: Rule | None = self._load_rule(plan) if plan and self._own and replay_rule else None
        self._checks = (Replay(plan, self._rule), Analysis(plan)) if plan else None

    def _read_plan(self) -> Plan | None:
        store, plan, check = self._store, None, "config"
        try:
            with reading("the config"):
                if _config_sha256(store.header) != store.header.config_sha256:
                    self._note([Finding(None, None, check, "the config no longer matches the hash that it began with")])
            # A config that has its hash is whole, and gives the manifest something to be checked against.
            check = "manifest" if self.ok else "config"
            plan = read_plan(store, check=False)
            with reading(MANIFEST):
                self._note(list(manifest_findings(plan.config, read_manifest(store, check=False))) if self.ok else [])
            if self.ok:
                read_manifest(store)  # its checksum, for damage that none of those checks reads
        except StoreDownError:
            raise
        except StorageError as error:
            self._note([Finding(None, None, check, str(error))])
        return plan

    def _load_rule(self, plan: Plan) -> Rule | None:
        try:
            with reading("the config"):
                return load_rule(self._store, plan)
        except (InputError, StorageError) as error:
            self._go_without_rule(error)
            return None

    def _go_without_rule(self, why: Exception) -> None:
        self._rule, self._rule_missing = None, True
        self._note([Finding(None, None, "rule", f"the weights were not checked: {why}")])

    @property
    def rounds_audited(self) -> int:
        return len(self._rounds)

    @property
    def ok(self) -> bool:
        return not self._found

    def catch_up(self) -> None:
        """Audit the rounds that are new. If the store goes away meanwhile, this can be called again."""
        stored = self._store.rounds_done()
        # That is a count, so with each round that is missing the last one lies further on.
        while (round_ := self.rounds_audited) < min(stored + self._missing, max(stored, planned_rounds(self._store))):
            row, findings = self._audit(round_)
            self._note(findings)
            self._missing += any(finding.check == "missing" for finding in findings)
            row |= {"ok": False} if findings else {}
            self._rounds.append({"round": round_, "ok": None, "sha256": None} | dict.fromkeys(_ERRORS) | row)

    def finish(self) -> None:
        """Catch up, and see that a completed run has all its rounds."""
        completed = self._store.status().state == "completed"  # first: it may complete meanwhile
        self.catch_up()
        done, planned = self.rounds_audited, planned_rounds(self._store)
        if completed and done != planned and not self._cut_short:
            self._cut_short = True
            message = f"the run is completed, but has {done - self._missing} of its {planned} rounds"
            self._note([Finding(done, None, "missing", message)])

    def _audit(self, round_: int) -> tuple[Row, list[Finding]]:
        record: RoundRecord | None = None
        episodes, findings, mismatch = None, [], []
        try:
            with reading("the round's record"):
                try:
                    records = self._store.rounds(round_, round_ + 1)
                except ChecksumError as error:
                    # The replay can often say which value is wrong, and that is the better finding.
                    mismatch = [Finding(round_, None, "record", str(error))]
                    records = self._store.rounds(round_, round_ + 1, check=False)
                if record := next(iter(records), None):
                    episodes = server_episodes(self._store, record)
                else:
                    findings.append(Finding(round_, None, "missing", "the round is missing"))
        except StoreDownError:
            raise
        except StorageError as error:
            findings.append(Finding(round_, None, "episodes" if record else "record", str(error)))
        if record and not findings and not isinstance(episodes, list):
            episodes, findings = None, [Finding(round_, None, "episodes", "the list of episodes is damaged")]
        row: Row = {"sha256": fingerprint(record)} if record else {}
        if self._checks is None:
            return row, findings or mismatch
        replay, analysis = self._checks
        if record is None:
            replay.skip()
            return row, findings
        played = replay.play(round_, record, episodes)
        if self._rule and replay.rule_refusal:
            self._go_without_rule(replay.rule_refusal)
        with played.step("merge"):
            self._merges += bool(
                self._plan and not played.findings and not played.alone and check_merge(self._plan, self._store, played)
            )
        with played.step("record"):
            row |= analysis.add(played)
        return _errors(played) | row | {"ok": played.in_full or None}, [*findings, *played.findings] or mismatch

    def _note(self, findings: list[Finding]) -> None:
        self._found += len(findings)
        self._findings += findings[: _MAX_FINDINGS - len(self._findings)]

    def report(self) -> Row:
        rule_left = self._own and not self._rule
        verdict = "failed" if self._found > self._rule_missing else "incomplete" if rule_left else "passed"
        errors = {
            name: max((row[name] for row in self._rounds if row[name] is not None), default=None) for name in _ERRORS
        }
        return {
            "format_version": FORMAT_VERSION,
            "run_id": self._store.header.run_id,
            "audited": datetime.now(UTC).isoformat(timespec="seconds"),
            "ok": None if self.ok and rule_left else self.ok,
            "verdict": verdict,
            "independent": not self._own,
            "rule_replayed": not rule_left if self._own else None,
            "note": _RULE_LEFT if self.ok and rule_left else None,
            "rounds_audited": self.rounds_audited,
            "rounds_missing": self._missing,
            "merges_checked": self._merges,
            **errors,
            "findings": [finding._asdict() for finding in self._findings],
            "findings_omitted": self._found - len(self._findings),
            **(self._checks[1].results() if self._checks else no_results()),
            "rounds": list(self._rounds),
            "plan_sha256": self._plan_sha256,
            "last_round_sha256": self._rounds[-1]["sha256"] if self._rounds else None,
        }


def audit(store: RunStore) -> Row:
    """The report on the rounds that the run has now. Nothing is written."""
    auditor = Auditor(store)
    auditor.finish()
    return auditor.report()
