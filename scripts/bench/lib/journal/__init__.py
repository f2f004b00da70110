"""What storing, resuming and showing a run cost."""
