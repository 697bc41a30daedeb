"""Secrets and per-server files for Compose and Kubernetes."""
