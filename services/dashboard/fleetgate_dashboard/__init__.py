"""The dashboard service: a read-only view of either store."""
