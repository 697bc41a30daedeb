"""The episode contract, policies as plain arrays, and the simulators. Importing it registers the env."""

import gymnasium

gymnasium.register(id="fleetgate/Drive-v0", entry_point="fleetgate.sim.gym_env:DriveEnv")
