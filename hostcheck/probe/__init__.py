"""Tests the fabric by sending traffic: with perftest between two ports, or with agents on many hosts."""
