"""Fleetgate inside other tools, and other tools inside Fleetgate."""
