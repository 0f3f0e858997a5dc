"""Questions put to the running kernel by ioctl, netlink or verbs. Answers are JSON, so a snapshot can hold them."""
