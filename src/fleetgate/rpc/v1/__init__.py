"""Stubs generated from proto/fleetgate/v1 by `make stubs`."""
