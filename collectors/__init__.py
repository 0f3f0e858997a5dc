"""Host to facts: one module per subject."""
