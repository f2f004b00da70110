"""Batch jobs: many runs, streamed in and out, each finished exactly once."""
