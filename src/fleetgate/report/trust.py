"""Faults, suspects, absences and privacy in words, for every place that shows a run."""

from collections.abc import Sequence

from fleetgate.report.wording import Data, counted, listed

CAUSES = {
    "late": "it did not upload in time",
    "failed": "it failed",
    "refused": "its uploads were refused",
    "barred": "an operator had barred it",
}
NO_STEP = {
    "BUDGET_SPENT": "since retries had spent the budget",
    "SUM_REFUSED": "since a client spoilt the masked sum",
}
_MOST_NAMED, _MOST_DETAILS = 20, 5


def clients_words(clients: Sequence[int]) -> str:
    more = [f"{len(clients) - _MOST_NAMED:,} more"] if len(clients) > _MOST_NAMED else []
    return f"client{'' if len(clients) == 1 else 's'} {listed([*clients[:_MOST_NAMED], *more])}"


def faults_words(faults: Sequence[Data]) -> str:
    each = [
        fault["kind"]
        + (f" at strength {fault['strength']:g}" if "strength" in fault else "")
        + f" on {clients_words(fault['clients'])}"
        for fault in faults
    ]
    return f"This run has faults, on purpose: {'; '.join(each)}."


def ratio_words(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio < 100 else f"{ratio:,.0f}" if ratio < 1e9 else "over a billion"


def evidence_words(accusation: Data) -> str:
    """Of one ground on which a client is a suspect."""
    measures, when = accusation["measures"], f"round {accusation['round']}"
    match accusation["ground"]:
        case "size":
            return f"in {when} it changed a tensor {ratio_words(measures['size_ratio'])} times as much as is usual"
        case "drift":
            times = ratio_words(measures["drift_ratio"])
            return f"by {when} it had kept pulling away from the others, {times} times as hard as the median client"
        case "claims":
            return (
                f"by {when} its scores had kept beating what the server found on driving its uploads, that time by "
                f"{measures['misreported']:.0f} in successes and safe episodes together"
            )
        case "frozen":
            return f"in {when} it changed a tensor that is never trained"
    return f"in {when} it was given up, since its uploads were not finite, or otherwise impossible"


def suspect_words(client: int, accusations: Sequence[Data]) -> str:
    grounds = [evidence_words(each) for each in accusations if each["client"] == client]
    return f"Client {client} is a suspect: {'; '.join(grounds)}."


def budget_words(privacy: Data) -> str:
    return (
        f"Differential privacy: epsilon {privacy['epsilon']:.3g} of {privacy['target_epsilon']:g} is spent, at delta "
        f"{privacy['delta']:g}, by {counted(privacy['sums'], 'sum')} with noise multiplier "
        f"{privacy['noise_multiplier']:.3g}."
    )


def client_words(report: Data) -> list[str]:
    sentences = [faults_words(report["faults"])] if report["faults"] else []
    sentences += [suspect_words(client, report["accusations"]) for client in report["suspects"]]
    alike: dict[tuple[str, int], list[int]] = {}
    for each in report["left_out"]:
        alike.setdefault((each["cause"], each["rounds"]), []).append(each["client"])
    sentences += [
        f"Left out of {counted(rounds, 'round')}, since {CAUSES[cause]}: {clients_words(clients)}."
        for (cause, rounds), clients in alike.items()
    ]
    details = [each["first_detail"] for each in report["left_out"] if each["first_detail"]]
    sentences += [f"At first, {detail}" for detail in details[:_MOST_DETAILS]]
    return sentences + [
        f"Client {each['client']} is barred, since {each['at']}: {each['reason']}" for each in report["barred"]
    ]


def privacy_words(report: Data, has_parent: bool) -> list[str]:
    sentences = []
    if report["secure_aggregation"]:
        sentences.append(
            "Secure aggregation: the server opened only the sum of each round's updates. That hides those of sites "
            "that run as services. Clients of `fleetgate run` train on the run's seeds, which the server knows."
        )
    if report["privacy"]:
        sentences.append(budget_words(report["privacy"]))
        if not report["secure_aggregation"]:
            sentences.append("The server added the noise, so it saw each update without.")
        if has_parent:
            sentences.append("That covers this run alone, and not what its starting model had learnt.")
    return sentences + [
        f"The clients' updates went unused in {counted(n, 'round')}, {NO_STEP[flag]}."
        for flag, n in report["rounds_without_step"].items()
    ]
