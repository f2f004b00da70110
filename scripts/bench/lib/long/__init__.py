"""Whether facts are found in a text far longer than the model's context."""
