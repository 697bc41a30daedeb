"""Networks, PPO, the Lagrangian and fine-tuning. Only the modules that take gradients load PyTorch."""
