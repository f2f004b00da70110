"""Batch jobs: their throughput and memory, the classifier of --agreement, and tuning."""
