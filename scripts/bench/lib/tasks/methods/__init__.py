"""The ways of solving a task: Treadle, and what a user would pick instead."""
