"""Views of a stored run: text for the terminal, and one page for a browser."""
