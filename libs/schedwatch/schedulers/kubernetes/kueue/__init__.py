"""Kueue: its Workloads as jobs, and its ClusterQueues as queues."""
