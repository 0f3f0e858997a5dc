"""The rails: their ports, QoS and counters."""
