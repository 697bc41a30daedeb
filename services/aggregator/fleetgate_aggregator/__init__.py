"""The aggregator service: the round loop, SGDA and ServerOps. It needs no simulator."""
