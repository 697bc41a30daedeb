"""The evaluator service: the server-side simulator."""
