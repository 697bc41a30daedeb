"""The server's maths, free of I/O: bounds, curves, weights, averages and the PASS test."""
