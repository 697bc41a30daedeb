"""The robust merges, the attacks and the privacy account, beside other people's implementations."""

import importlib
import importlib.util
import sys

import dp_accounting
import numpy as np
import pytest
from flwr.server.strategy.aggregate import aggregate_median, aggregate_trimmed_avg

from fleetgate.aggregate.merge import robust
from fleetgate.faults import tampering
from fleetgate.privacy.accounting import epsilon_spent, noise_multiplier

# Its own __init__ imports a training framework, and torchvision with that.
sys.modules["byzfl"] = importlib.util.module_from_spec(importlib.util.find_spec("byzfl"))
byzfl, attacks = (importlib.import_module(f"byzfl.{part}") for part in ("aggregators", "attacks"))

THEIRS = {
    "median": lambda updates, f: byzfl.Median()(updates),
    "trimmed-mean": lambda updates, f: byzfl.TrMean(f)(updates),
    "geometric-median": lambda updates, f: byzfl.GeometricMedian(robust.SMOOTHING, robust.WEISZFELD_STEPS)(updates),
    "multi-krum": lambda updates, f: byzfl.MultiKrum(f)(updates),
    "arc-nnm": lambda updates, f: byzfl.TrMean(f)(byzfl.NNM(f)(byzfl.ARC(f)(updates))),
}


def drawn(clients, f):
    random = np.random.default_rng([clients, f])
    updates = random.normal(size=(clients, 50)) * random.uniform(0.5, 2, (clients, 1))
    updates[:f] = updates[:f] * 10 + 3
    return random.permutation(updates)


@pytest.mark.parametrize("rule", robust.RULES)
@pytest.mark.parametrize(("clients", "f"), [(3, 0), (4, 1), (7, 3), (16, 3), (16, 5), (31, 10)])
def test_with_equal_weights_each_merge_is_byzfls(rule, clients, f):
    updates = drawn(clients, f)
    ours = robust.RULES[rule](updates, np.full(clients, 1 / clients), f)
    np.testing.assert_allclose(ours, THEIRS[rule](updates.copy(), f), atol=1e-12)


def test_the_median_and_the_trimmed_mean_are_flowers():
    updates, equal = drawn(16, 4), np.full(16, 1 / 16)
    results = [([update], 1) for update in updates]
    np.testing.assert_allclose(robust.median(updates, equal, 4), aggregate_median(results)[0], atol=1e-12)
    np.testing.assert_allclose(robust.trimmed_mean(updates, equal, 4), aggregate_trimmed_avg(results, 0.25)[0])


def test_the_collusions_are_byzfls():
    honest = drawn(13, 0)
    np.testing.assert_allclose(tampering.ipm(honest, 2.0), attacks.InnerProductManipulation(2.0)(honest))
    # Theirs adds the sample's deviation, and ours takes away the population's.
    np.testing.assert_allclose(tampering.alie(honest, -1.5 * (13 / 12) ** 0.5), attacks.ALittleIsEnough(1.5)(honest))


@pytest.mark.parametrize(("epsilon", "delta", "sums"), [(8, 1e-5, 100), (8, 1e-5, 600), (1, 1e-6, 12), (0.3, 1e-5, 1)])
def test_epsilon_is_that_of_dp_accounting(epsilon, delta, sums):
    z = noise_multiplier(epsilon, delta, sums)
    for opened in {sums, -(-sums // 3)}:
        accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
        theirs = accountant.compose(dp_accounting.GaussianDpEvent(z), opened).get_epsilon(delta)
        assert epsilon_spent(z, delta, opened) == pytest.approx(theirs, rel=1e-3)
    assert epsilon * (1 - 1e-6) < epsilon_spent(z, delta, sums) <= epsilon
