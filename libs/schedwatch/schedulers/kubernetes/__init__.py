"""Kubernetes with its own scheduler. A pod is a job, and its namespace is both its queue and its owner."""
