"""Measurements of Fleetgate itself: its speed, and how true the twin is to MetaDrive."""
