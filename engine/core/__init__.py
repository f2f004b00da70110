"""The types that every layer shares: events, paths, requests, results and settings."""
