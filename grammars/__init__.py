"""What the model may write. Pure: no torch, no I/O, no model."""
