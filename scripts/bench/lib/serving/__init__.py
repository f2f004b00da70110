"""What the HTTP server and the command add to a run."""
