"""Reads the pastes and sos reports that users give, and masks the snapshots that they share."""
