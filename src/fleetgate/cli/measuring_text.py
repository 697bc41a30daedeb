"""Speed and fidelity as tables, for people. Programs should read --json."""

from fleetgate.cli.text import RATES, Data, table

_BENCH_TITLES = {
    "train": "LPPO-Lag iterations, twin",
    "evaluate": "Evaluation, twin",
    "update": "PPO update, 3 networks against 2",
    "metadrive": "Evaluation, our MetaDrive engine",
}


def bench_report(result: Data) -> str:
    from fleetgate.lab.bench import RATIOS

    rates = result["steps_per_second"]
    rows = [
        [_BENCH_TITLES[name], f"{rates[ours]:,.0f}", f"{rates[stock]:,.0f}", f"{result['ratios'][name]:,.1f}"]
        for name, (ours, stock) in RATIOS.items()
    ]
    heading = f"Steps/s on one core of {result['environment']['cpu']}, against stock MetaDrive and Stable-Baselines3"
    return f"{heading}\n\n{table(['', 'Fleetgate', 'stock', 'ratio'], rows)}"


def open_loop_table(errors: Data) -> str:
    columns = [f"{what}_{seconds}s" for seconds in (1, 2) for what in ("median", "p95")]
    rows = [
        [kind, f"{row['top_speed']:.0f}", *(f"{100 * row[column]:.1f}" for column in columns)]
        for kind, row in errors.items()
    ]
    titles = ["vehicle", "up to m/s", "1 s median", "95th", "2 s median", "95th"]
    return f"Open-loop position error on held-out manoeuvres, in cm\n{table(titles, rows)}"


def _equal_states(errors: Data) -> str:
    rows = [[name, f"{e['mean']:.1e}", f"{e['share_over_0.01']:.3%}"] for name, e in errors["observation"].items()]
    lines = [
        f"Observation error from equal states, over {errors['steps']:,} steps",
        table(["", "mean", "over 0.01"], rows),
        f"Steps on which arrival or off-road differed: {errors['steps_with_another_ending']}",
    ]
    if (traffic := errors["traffic_position"])["median"] is not None:
        lines.append(f"Traffic left to itself strays {traffic['median']:.2f} m (median), {traffic['p90']:.1f} m (90th)")
    return "\n".join(lines)


def _outcomes(name: str, policy: Data) -> str:
    def cells(values: Data, intervals: Data, sign: str = "") -> list[str]:
        return [
            f"{100 * values[r]:{sign}.1f} [{100 * intervals[r][0]:.1f}, {100 * intervals[r][1]:.1f}]" for r in RATES
        ]

    rows = [
        [f"{engine}, {policy[engine]['episodes']:,}", *cells(policy[engine], policy[engine]["intervals_95"])]
        for engine in ("metadrive", "twin")
    ]
    rows.append(["gap", *(f"{100 * policy['gap'][rate]:+.1f}" for rate in RATES)])
    rows.append(["on shared episodes", *cells(policy["paired_gap"], policy["paired_gap"]["intervals_95"], "+")])
    heading = f"{name}: % with 95% intervals; {policy['same_outcome']:.0%} of the shared episodes end alike"
    return f"{heading}\n{table(['engine, episodes', *RATES.values()], rows)}"


def fidelity_report(report: Data) -> str:
    rho = "undefined" if report["spearman"] is None else f"{report['spearman']:.2f}"
    parts = [
        open_loop_table(report["open_loop"]),
        _equal_states(report["equal_states"]),
        *(_outcomes(name, policy) for name, policy in report["policies"].items()),
        f"Spearman's rho between the engines' C_ind, over the scenarios of suite {report['suite']}: {rho}",
    ]
    return "\n\n".join(parts)
