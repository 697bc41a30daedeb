"""Choosing a speed from which one can still stop, federated by Flower with SGDA."""
