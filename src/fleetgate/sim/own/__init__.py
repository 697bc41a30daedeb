"""A user's own task: a Gymnasium env, with its scenarios and the server's suites."""
