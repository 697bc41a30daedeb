"""Whether a user's env gives another episode for another seed. If not, its episodes are copies of one."""

from fleetgate.sim.own.probe import Named, Played, Probe

_SEEDS = 8


def copies(probe: Probe, scenario: Named) -> list[Played]:
    """Its episodes under several seeds and one run of random actions, if they are all the same. Else none."""
    actions = probe.noise(0) / 2
    # Most envs differ by their first step, and some are slow.
    if probe.play(scenario, 0, actions[:1]).sha256 != probe.play(scenario, 1, actions[:1]).sha256:
        return []
    played = [probe.play(scenario, seed, actions) for seed in range(_SEEDS)]
    return played if len({each.sha256 for each in played}) == 1 else []


def fixed_generators(played: list[Played]) -> list[str]:
    """Those that gave the same numbers for every seed, if no other followed the seed. A deterministic env has none."""
    return list(played[0].draws) if all(each.draws == played[0].draws for each in played) else []


def only_lays_out(probe: Probe, scenario: Named, played: Played) -> bool:
    """Whether its draws may be for a fixed layout: none after the first step, and none from Gymnasium's generator."""
    at_first = probe.play(scenario, 0, probe.noise(0)[:1] / 2).draws
    return at_first == played.draws and not any(name.endswith(".np_random") for name in played.draws)
