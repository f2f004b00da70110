"""The tasks: how each family is made from its data, and what counts as solving one."""
