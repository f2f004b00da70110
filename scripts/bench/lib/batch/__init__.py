"""The throughput and memory of batch jobs."""
