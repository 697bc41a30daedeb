"""Networks, PPO, the Lagrangian and fine-tuning. The default learner is compiled, and loads no PyTorch."""
