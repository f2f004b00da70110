"""The commands. Each imports the runtime only once it has work for it."""
