"""Taking the next turn in a conversation."""
