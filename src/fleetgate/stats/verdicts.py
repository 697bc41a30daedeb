"""From per-seed rates to a verdict on each claim. The result is JSON-ready; docs/records.md lists every key.

claims      name -> p, p_adjusted, supported, parts {part: p}, tests {part: details}, family, statement, standing,
            verdict, conditions, flags, n, seeds, method, sensitivity; and, but for the SDS claims, contrast, label,
            effects {suite: {metric: estimate}}, dropped {part: details} and perhaps accept
not_tested  name -> why
families    name -> correction, level, size, tested, held
contrasts   name -> contrast, seeds {suite: [...]}, effects {suite: {metric: estimate}}, flags, conditions
sds         None, or vif, fits, interpretation, diagnostics, evidence
"""

from collections.abc import Iterator, Mapping, Sequence

from fleetgate.report.wording import counted
from fleetgate.stats import conditions
from fleetgate.stats.conditions import Context, Note, annotate
from fleetgate.stats.corrections import adjust, passes
from fleetgate.stats.estimates import Json, effects
from fleetgate.stats.paired_tests import intersection_union, part_result, tost
from fleetgate.stats.plan import AnalysisPlan, Claim, Family, Part, contrast_label
from fleetgate.stats.protocol import SDS_FAMILY
from fleetgate.stats.sds import SDS_CLAIMS, SdsData, interpret, sds_claims
from fleetgate.stats.sds_evidence import diagnostics, reward_evidence
from fleetgate.stats.seed_table import METRIC_NAMES, Contrast, SeedRow, SeedTable
from fleetgate.stats.sign_flip import EXACT_UP_TO, TIE, least_p, sign_flip_p

FORMAT_VERSION = 1
_NO_STUDY = Context()


def analyze(
    rows: Sequence[SeedRow], plan: AnalysisPlan, context: Context = _NO_STUDY, sds: SdsData | None = None
) -> Json:
    """Test each claim that the rows allow. The same input, in any order, gives the same result."""
    table = SeedTable(rows)
    claims: dict[str, Json] = {}
    not_tested: dict[str, str] = {}
    descriptive: dict[str, str] = {}
    for name, claim in plan.claims.items():
        why = conditions.why_descriptive(name, claim, plan, context)
        if why is not None:
            descriptive[name] = why
        if lacking := table.lacks(claim.contrast, claim.suites):
            not_tested[name] = lacking
        elif absent := [part.metric for part in claim.parts if part.metric not in table.metrics]:
            not_tested[name] = f"the table has no {METRIC_NAMES[absent[0]]}"
        elif why is None:
            claims[name] = _claim_result(table, claim, table.paired_seeds(claim.contrast, claim.suites, name), plan)
        elif seeds := table.common_seeds(claim.contrast, claim.suites):
            claims[name] = _claim_result(table, claim, seeds, plan)
        else:
            not_tested[name] = "its arms have no seed in common"
    # A claim whose arms were never run does not count in its family, unless the study itself made it descriptive.
    descriptive = {name: why for name, why in descriptive.items() if name in claims or name in context.descriptive}

    about_sds: Json | None = None
    if sds is None:
        not_tested["H3"] = f"no rates by scenario for {plan.sds_arm} on the h3 suite"
    else:
        tested, about_sds = sds_claims(sds, plan)
        claims |= tested
        for name in SDS_CLAIMS:
            why = context.descriptive.get(name, context.descriptive.get("H3"))
            if why is not None:
                descriptive[name] = why

    families = _decide_families(claims, descriptive, plan)
    if sds is not None and about_sds is not None:
        about_sds["interpretation"] = interpret(claims)
        about_sds |= {"diagnostics": diagnostics(sds, plan), "evidence": reward_evidence(sds, plan)}
    for name, result in claims.items():
        if name in plan.claims:
            annotate(result, conditions.claim_notes(result, plan.claims[name], table, plan, context))
        annotate(result, conditions.common_notes(result, plan, context))
        result["verdict"] = conditions.verdict(result, plan.families[result["family"]])
    contrasts = {name: _described(table, contrast, plan) for name, contrast in plan.contrasts.items()}
    return {
        "format_version": FORMAT_VERSION,
        "claims": claims,
        "not_tested": not_tested,
        "families": families,
        "contrasts": {name: described for name, described in contrasts.items() if described["effects"]},
        "sds": about_sds,
    }


def _claim_result(table: SeedTable, claim: Claim, seeds: list[int], plan: AnalysisPlan) -> Json:
    def tested(part: Part) -> Json:
        differences = table.differences(claim.contrast, part.suite, part.metric, seeds)
        result = part_result(differences, part.test, part.sign, plan.margin(claim, part), plan)
        result["sensitivity"]["tost"] = tost(differences, plan.equivalence_margin)
        if part.test == "non_inferior" and (margin := plan.sensitivity_margins.get(part.metric)):
            p = sign_flip_p(margin + part.sign * differences, False, plan.draws, plan.seed)
            result["sensitivity"]["other_margin"] = {"margin": margin, "p": float(p)}
        return {"label": part.label, "metric": part.metric, "suite": part.suite, **result}

    describable = [
        part
        for part in claim.dropped
        if part.metric in table.metrics and set(seeds) <= set(table.common_seeds(claim.contrast, [part.suite]))
    ]
    return intersection_union({part.name: tested(part) for part in claim.parts}, len(seeds)) | {
        "family": claim.family,
        "statement": claim.statement,
        "contrast": dict(claim.contrast),
        "label": contrast_label(claim.contrast),
        "seeds": seeds,
        "effects": {suite: effects(table, claim.contrast, suite, seeds, plan) for suite in claim.suites},
        "dropped": {part.name: tested(part) for part in describable},
    }


def _decide_families(claims: dict[str, Json], descriptive: dict[str, str], plan: AnalysisPlan) -> Json:
    for name, result in claims.items():
        result["standing"] = "descriptive" if name in descriptive else "inferential"
        if name in descriptive:
            result["why_descriptive"] = descriptive[name]
    family_of = {name: claim.family for name, claim in plan.claims.items()} | dict.fromkeys(SDS_CLAIMS, SDS_FAMILY)
    families = {}
    for name, family in plan.families.items():
        tested = {claim: claims[claim] for claim in claims if family_of[claim] == name and claim not in descriptive}
        held = [claim for claim in descriptive if family_of[claim] == name]
        if tested or held:
            families[name] = _correct_family(tested, held, family, plan)
    return families


def _described(table: SeedTable, contrast: Contrast, plan: AnalysisPlan) -> Json:
    seeds = {suite: table.common_seeds(contrast, [suite]) for suite in table.shared_suites(contrast)}
    by_suite = {suite: effects(table, contrast, suite, common, plan) for suite, common in seeds.items()}
    result = {"contrast": dict(contrast), "seeds": seeds, "effects": by_suite, "flags": [], "conditions": []}
    annotate(result, conditions.redistribution(by_suite, plan))
    return result


def _correct_family(tested: Mapping[str, Json], held: Sequence[str], family: Family, plan: AnalysisPlan) -> Json:
    """Fill in each tested claim's corrected p and decision.

    A `held` claim was planned and then made descriptive. It stays in the family with p = 1: both corrections rise
    with every p, so losing a claim can never help its siblings.
    """
    untested = dict.fromkeys(held, 1.0)
    members = {name: result["p"] for name, result in tested.items()} | untested
    best = {name: least_p(result["n"], _two_sided(result), plan.draws) for name, result in tested.items()} | untested
    for name, result in tested.items():
        result["p_adjusted"] = _adjusted_if(name, result["p"], members, family)
        result["supported"] = bool(passes(result["p_adjusted"], family))
        for test in result["tests"].values():
            test["holds"] = bool(passes(_adjusted_if(name, test["p"], members, family), family))
        annotate(result, _too_few_seeds(name, result, best, family))
    return {**family.model_dump(), "size": len(members), "tested": list(tested), "held": list(held)}


def _adjusted_if(name: str, p: float, members: Mapping[str, float], family: Family) -> float:
    """The corrected p of one member, were its own p this and the others' as they are."""
    others = [value for member, value in members.items() if member != name]
    return float(adjust([p, *others], family.correction)[0])


def _two_sided(result: Json) -> bool:
    return any(test["test"] == "differs" for test in result["tests"].values())


def _too_few_seeds(name: str, result: Json, best: Mapping[str, float], family: Family) -> Iterator[Note]:
    """Either no data at all could pass, or these data could not be better and still do not."""
    hopeless = not passes(_adjusted_if(name, best[name], best, family), family)
    if result["supported"] or not (hopeless or result["p"] <= best[name] + TIE):
        return
    n, size = result["n"], len(best)
    enough = (k for k in range(n + 1, EXACT_UP_TO + 1) if passes(size * least_p(k, _two_sided(result)), family))
    needed = next(enough, None)
    advice = f" With {needed} seeds it could pass on its own." if needed else ""
    words = f"With {counted(n, 'seed')}, p cannot be under {best[name]:.3g}"
    yield "TOO_FEW_SEEDS", f"{words}, which is not enough at {family.level:g} in this family of {size}.{advice}"
