"""A small classifier that answers the rows it is sure of, within a certified bound on its disagreements."""
