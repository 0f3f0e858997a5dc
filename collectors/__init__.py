"""Host to facts: one folder per subject."""
