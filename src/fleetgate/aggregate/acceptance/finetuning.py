"""Fine-tuning of the model that PASS chose, whatever the label."""

from dataclasses import dataclass, replace

from fleetgate.aggregate.acceptance import Candidate, Decision, Evaluation, M
from fleetgate.aggregate.acceptance.pass_test import pass_test
from fleetgate.aggregate.budget import EpisodeUse
from fleetgate.aggregate.settings import AcceptanceSettings, FinetuneSettings
from fleetgate.core.tensors import State


@dataclass(frozen=True)
class FineTuning:
    """The result must pass against the previous model, not the chosen one, so that two margins cannot add up."""

    finetune: FinetuneSettings = FinetuneSettings()
    acceptance: AcceptanceSettings = AcceptanceSettings()
    decides: bool = True  # else the result is published whatever its test shows
    sham: bool = False  # the same work is done, and dropped

    def __call__(self, decision: Decision[M], evaluation: Evaluation[M], state: State) -> Decision[M]:
        tuned = evaluation.finetune("sham_ft_sample" if self.sham else "ft_sample", decision.model)
        if self.sham or tuned is None:
            evaluation.sham(f"sham_{Candidate.FINETUNED}", decision.model)
            return decision if self.sham else replace(decision, flags=[*decision.flags, "FT_ROLLBACK"])

        assert decision.baseline, "fine-tuning follows a test"
        rollouts = evaluation.roll_out(Candidate.FINETUNED, tuned)
        verdict = pass_test(rollouts, decision.baseline, evaluation.r_scale, self.acceptance)
        applied = verdict.passed or not self.decides
        return replace(
            decision,
            models={**decision.models, Candidate.FINETUNED: tuned},
            verdicts={**decision.verdicts, Candidate.FINETUNED: verdict},
            published=Candidate.FINETUNED if applied else decision.published,
            flags=[*decision.flags, "FT_APPLIED" if applied else "FT_ROLLBACK"],
        )

    def episodes(self) -> list[EpisodeUse]:
        return [EpisodeUse("ft", self.finetune.episodes), EpisodeUse("accept", self.acceptance.n_eval, in_all=True)]
