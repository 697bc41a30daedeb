"""The client service: one or more client ids on a pool of simulator workers."""
