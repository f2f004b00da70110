"""How many real JSON Schemas can be the type of an answer."""
