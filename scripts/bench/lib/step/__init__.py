"""How fast one step is decoded, against stock vLLM."""
