"""The driving task, and every part of an episode that does not depend on the engine."""
