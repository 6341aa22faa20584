"""From what a user asks to finished files: plans, provenance, batches and clusters."""
