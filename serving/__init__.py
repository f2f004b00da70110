"""How people reach Treadle. Thin callers of Runtime."""
