"""All that a model is shown: the builders of prompts, and their words as data."""
