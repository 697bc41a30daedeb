"""The PPO update in PyTorch: the definition of the losses, and the path for CUDA."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import Tensors
from fleetgate.learn.advantages import Batch, standardised
from fleetgate.learn.minibatches import Epoch
from fleetgate.learn.settings import Device, PpoSettings
from fleetgate.learn.torch_networks import Networks
from fleetgate.policy.model import Model


def clipped_policy_loss(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-mean(min(r A, clip(r, 1 - eps, 1 + eps) A))."""
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


def critic_loss(predictions: Tensor, targets: Tensor, live: Tensor) -> Tensor:
    """Half the mean squared error over the live steps."""
    return 0.5 * (live * (predictions[:, 0] - targets).square()).sum() / live.sum().clamp(min=1)


class TorchPpo:
    """Networks with a fresh Adam, whose state lasts as long as this object."""

    def __init__(self, model: Model, settings: PpoSettings, device: Device = "cpu", proximal: float = 0.0) -> None:
        self.networks = Networks(model, device)
        self._clip, self._proximal = settings.clip, proximal
        self.networks.log_std.requires_grad_(settings.train_sigma)
        self._anchor = parameters_to_vector(self.networks.parameters()).detach()
        self._adam = torch.optim.Adam(self.networks.parameters(), lr=settings.learning_rate, fused=True)

    def update(self, batch: Batch, advantages: Vector, epochs: Iterable[Epoch]) -> dict[str, float]:
        networks = self.networks
        inputs, actions, scores, reward_targets, cost_targets, live = map(
            networks.tensor,
            (
                self.model().inputs(batch.observations),
                batch.actions,
                standardised(advantages),
                batch.reward_targets,
                batch.cost_targets,
                batch.cost_live,
            ),
        )
        always = torch.ones_like(live)
        with torch.no_grad():
            before = networks.log_probability(inputs, actions)

        def losses(rows: Tensor | slice) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            x = inputs[rows]
            ratio = torch.exp(networks.log_probability(x, actions[rows]) - before[rows])
            return (
                ratio,
                clipped_policy_loss(ratio, scores[rows], self._clip),
                critic_loss(networks.reward_critic(x), reward_targets[rows], always[rows]),
                critic_loss(networks.cost_critic(x), cost_targets[rows], live[rows]),
            )

        for rows in (rows for epoch in epochs for rows in torch.tensor(epoch)):
            _, policy_loss, reward_loss, cost_loss = losses(rows)
            loss = policy_loss + reward_loss + cost_loss
            if self._proximal:
                distance = parameters_to_vector(networks.parameters()) - self._anchor
                loss = loss + self._proximal / 2 * distance.square().mean()
            self._adam.zero_grad()
            torch.autograd.backward(loss)
            self._adam.step()

        with torch.no_grad():
            ratio, policy_loss, reward_loss, cost_loss = losses(slice(None))
        return {
            "policy_loss": policy_loss.item(),
            "reward_critic_loss": reward_loss.item(),
            "cost_critic_loss": cost_loss.item(),
            "approx_kl": (ratio - 1 - ratio.log()).mean().item(),
            "clip_fraction": ((ratio - 1).abs() > self._clip).float().mean().item(),
        }

    @torch.no_grad()
    def shift(self, change: Tensors) -> None:
        for name, tensor in change.items():
            self.networks.get_parameter(name).add_(self.networks.tensor(tensor))

    def model(self) -> Model:
        return self.networks.model()
