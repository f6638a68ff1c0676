"""Runs the built programs for the tests: the model, DPDK programs on it, and testpmd."""
