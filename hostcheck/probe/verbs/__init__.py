"""Sends the probe's packets with pyverbs, in a child process of the agent.

pyverbs belongs to the distribution's Python. So this package runs on Python 3.9 too, and imports nothing else of
hostcheck's but `probe.protocol`.
"""
