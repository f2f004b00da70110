"""Word files and slides, which share the Office Open XML format."""
