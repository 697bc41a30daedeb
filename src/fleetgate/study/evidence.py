"""An unsealed study, read back: all that its analysis and its report may draw on. Nothing here simulates."""

from fractions import Fraction
from functools import cached_property
from typing import Any

from fleetgate.core.errors import StorageError
from fleetgate.sim.episode import EpisodeResult
from fleetgate.stats.conditions import Context
from fleetgate.stats.plan import AnalysisPlan
from fleetgate.stats.sds import SdsData
from fleetgate.stats.seed_table import SeedRow
from fleetgate.stats.verdicts import analyze
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.study import journal
from fleetgate.study.execution.evaluation import EvaluationResult, load_episodes
from fleetgate.study.execution.results import IndexEntry, Results, accept_share, sds_data, seed_row
from fleetgate.study.folder import LOCK, RESULTS, VALIDATION, Study
from fleetgate.study.journal import is_validated
from fleetgate.study.pilots.rules import is_widespread, saturations
from fleetgate.study.plan.claims import H3, demotions
from fleetgate.study.plan.departures import departures_of_scale
from fleetgate.study.plan.design import Lock, Slot, amendments, designs
from fleetgate.study.plan.guards import check_plan_unchanged, check_record, frozen_runs
from fleetgate.study.plan.pilot_record import outcomes
from fleetgate.study.plan.plan_file import stated_plan
from fleetgate.study.plan.suites import CROSS_CHECK, NEVER_SEALED, OWN_SCENARIOS, find_suite


class Evidence:
    def __init__(self, study: Study) -> None:
        self.study = study
        if not journal.files_of(study, "test"):
            begun = journal.files_of(study, "unseal")
            step = "`fleetgate study run` finishes them" if begun else "see `fleetgate study status`"
            raise journal.refusal(study, f"there is nothing to analyse until the sealed tests have run; {step}")
        self.log = check_record(study)
        self.lock, self.amendments, self.pilots = study.read(LOCK, Lock), amendments(study), outcomes(study)
        self.designs = designs(study)
        self.design = self.designs[-1]
        self.plan, self.results = self.design.plan, study.read(RESULTS, Results)
        check_plan_unchanged(study, self.design, stated_plan(study))
        self._stores = frozen_runs(study, self.design.slots)
        if not is_validated(study):
            raise journal.refusal(study, "validation has not run since the last amendment; use `fleetgate study run`")
        self.evaluations = [*self.results.evaluations, *study.read(VALIDATION, Results).evaluations]

    def store(self, slot: Slot) -> EmbeddedStore:
        return self._stores[slot.run]

    def result(self, evaluation: IndexEntry) -> EvaluationResult:
        """Read from the disk at each call, since a whole study's episodes are many."""
        if self.study.sha256(evaluation.file) != evaluation.sha256:
            raise StorageError(f"{self.study.folder / evaluation.file} has changed since it was written")
        return load_episodes(self.study, evaluation.file)

    def episodes(self, arm: str, suite: str) -> dict[int, list[EpisodeResult]]:
        """By seed. Empty if the arm did not drive the suite."""
        return {e.seed: self.result(e).episodes for e in self.evaluations if (e.arm, e.suite) == (arm, suite)}

    @cached_property
    def rows(self) -> list[SeedRow]:
        """The per-seed table: every suite of every arm."""
        return [seed_row(e.arm, e.seed, e.suite, self.result(e).episodes) for e in self.evaluations]

    @cached_property
    def sds(self) -> SdsData | None:
        arm = self.design.analysis.sds_arm
        if not (on_h3 := self.episodes(arm, "h3")):
            return None
        scenarios = find_suite(self.design.config(arm), "id").scenarios
        return sds_data(self.results.h3, on_h3, {s.name: s.difficulty for s in scenarios}, self.episodes(arm, "id"))

    @cached_property
    def accept_share(self) -> dict[str, float]:
        shares = {arm: accept_share(map(self.store, self.design.of(arm))) for arm in self.design.arms}
        return {arm: share for arm, share in shares.items() if share is not None}

    @cached_property
    def saturations(self) -> dict[str, list[Fraction]]:
        """By LPPO-Lag run, each client's share of iterations that ended with the multiplier at its cap."""
        found = {}
        for slot in self.design.slots:
            config = slot.run_config
            if config.find_arm().learner.name == "lppo-lag":
                records = self.store(slot).rounds(columns=("client_id", "lambda_saturation"))
                rows = (row for record in records for row in record.clients if row.get("lambda_saturation") is not None)
                found[slot.run] = saturations(rows, config.local_iterations)
        return found

    def _is_saturated(self, arm: str) -> bool:
        tested = (slot for slot in self.design.of(arm) if not slot.exploratory)
        return is_widespread([s for slot in tested for s in self.saturations.get(slot.run, [])], self.plan.pilots.p1)

    @cached_property
    def analysis(self) -> dict[str, Any]:
        plan, late = self.design.analysis, self.design.late_claims
        plan = plan.model_copy(update={"claims": {name: c for name, c in plan.claims.items() if name not in late}})
        return self._analyze(plan, [s for s in self.design.slots if not s.late], None if H3 in late else self.sds)

    @cached_property
    def post_hoc(self) -> dict[str, Any] | None:
        """The claims that were added or changed after results were seen."""
        sds = self.sds if H3 in self.design.late_claims else None
        if not (self.design.post_hoc or sds):
            return None
        plan = self.design.post_hoc or self.design.analysis.model_copy(update={"claims": {}})
        return self._analyze(plan, self.design.tested, sds)

    def _analyze(self, plan: AnalysisPlan, slots: list[Slot], sds: SdsData | None) -> dict[str, Any]:
        context = Context(
            accept_share=self.accept_share,
            flags=frozenset(self.design.flags),
            saturated=frozenset(filter(self._is_saturated, self.design.arms)),
            descriptive=demotions(plan, slots) | self.design.descriptive,
            departures=departures_of_scale(self.design),
        )
        arms, apart = {slot.arm for slot in slots}, (*NEVER_SEALED, CROSS_CHECK, OWN_SCENARIOS)
        return analyze([row for row in self.rows if row.arm in arms and row.suite not in apart], plan, context, sds)
