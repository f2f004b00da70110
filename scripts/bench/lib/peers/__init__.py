"""How other agent libraries do on the same tasks."""
