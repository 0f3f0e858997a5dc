"""Tells a Kubernetes cluster what the checks find. Nothing else in hostcheck talks to one."""
