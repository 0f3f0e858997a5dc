"""What users hand in and hand on: pastes, sos reports and masked snapshots."""
