"""Reruns a job with one thing changed at a time, to find the change that cures it."""
