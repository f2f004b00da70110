"""The HTTP server. It runs on the runtime's own event loop."""
