"""The workloads, written for other tools."""
