"""What an episode faces: knobs, difficulty, suites, maps and random streams."""
