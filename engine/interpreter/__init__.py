"""Executes instructions, whether a program holds them or the model writes them."""
