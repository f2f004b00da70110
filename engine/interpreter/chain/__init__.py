"""Chained reasoning: the model edits one state, round by round, until it converges."""
