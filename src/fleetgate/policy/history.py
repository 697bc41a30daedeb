"""What a driver with a history remembers of each of its last steps: what it asked for, and what the car was doing.

The history follows the observation in what the model reads, with the latest step first. It starts as zeros.
A stored model depends on every number here, so none may change.
"""

import numpy as np

from fleetgate.scenarios import observation as raw

MAX_STEPS = 20
COMMANDS = 2  # steering and throttle, clipped
# Then these values of the observation that it acted on, each as GAIN x + SHIFT.
RESPONSE = np.array([raw.LAST_STEER, raw.LAST_THROTTLE, raw.SPEED, raw.YAW_RATE])
GAIN, SHIFT = np.array([2, 2, 1, 1], np.float32), np.array([-1, -1, 0, 0], np.float32)
PER_STEP = COMMANDS + len(RESPONSE)
# Which brings each to about 1 in size, as the features are.
SCALE = np.array([4, 1, 4, 1, 3, 3], np.float32)
