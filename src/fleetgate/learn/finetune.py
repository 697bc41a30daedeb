"""The server's fine-tuning: the PPO-penalty objective, a fresh optimiser and no multiplier."""

from collections.abc import Sequence
from itertools import islice

from fleetgate.learn.advantages import make_batch
from fleetgate.learn.experience import Segment
from fleetgate.learn.networks import minibatches
from fleetgate.learn.ppo import Ppo
from fleetgate.learn.settings import Device, FinetuneSettings, PpoSettings
from fleetgate.sim.episode import Penalty
from fleetgate.sim.model import Model


def finetune(
    model: Model,
    episodes: Sequence[Segment],
    seed: int,
    settings: FinetuneSettings,
    ppo: PpoSettings,
    penalty: Penalty,
    device: Device,
) -> Model:
    batch = make_batch(episodes, model, penalty, ppo)
    learner = Ppo(model, ppo, device)
    order = minibatches(seed, len(batch.actions), settings.minibatch)
    learner.update(batch, batch.reward_advantages, islice(order, settings.gradient_steps))
    return learner.networks.model()
