"""ServerOps' decisions: which candidate a round publishes. It takes models of any kind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fleetgate.aggregate.acceptance import Label, Verdict, decide

M = TypeVar("M")


@dataclass(frozen=True)
class Release(Generic[M]):
    models: dict[str, M]  # the candidates, by name
    published: str | None  # which of them; None for the learners of an arm that never merges
    label: Label | None = None  # None in an arm without ServerOps
    flags: list[str] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)


def release(
    candidates: dict[str, M],
    collapsed: bool,
    test: Callable[[str, M], Verdict],
    finetune: Callable[[M], M | None] | None,
    tests_decide: bool = True,
) -> Release[M]:
    """`candidates` has avg and prev, and agg unless the rule is FedAvg. `finetune` gives None if it diverges."""
    # 7. Acceptance. A barred candidate is still tested.
    verdicts = {name: test(name, model) for name, model in sorted(candidates.items()) if name != "prev"}
    label, chosen = decide(verdicts.get("agg"), verdicts["avg"], collapsed) if tests_decide else ("ACCEPT", "agg")
    flags = ["UNCONDITIONAL"] * (not tests_decide)
    if finetune is None:
        return Release(candidates, chosen, label, flags, verdicts)

    # 8. Fine-tuning, whatever the label. It is tested against prev, so that two tolerances cannot add up.
    if (tuned := finetune(candidates[chosen])) is None:
        return Release(candidates, chosen, label, [*flags, "FT_ROLLBACK"], verdicts)
    verdicts["ft"] = test("ft", tuned)
    published, flag = ("ft", "FT_APPLIED") if verdicts["ft"].passed or not tests_decide else (chosen, "FT_ROLLBACK")
    return Release(candidates | {"ft": tuned}, published, label, [*flags, flag], verdicts)
