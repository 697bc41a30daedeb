"""The twin: MetaDrive's roads, traffic, vehicles and sensors, compiled. MetaDrive stays the judge of it."""
