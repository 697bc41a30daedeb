"""Run config, arms, the round loop, and the work of clients and the evaluator."""
