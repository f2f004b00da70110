"""Starting runs and taking stored ones up again."""
