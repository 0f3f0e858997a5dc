"""The host's firewall, as far as it decides on a new TCP connection. Each tool's rules become the same records."""
