"""The PCIe tree that GPU traffic crosses."""
