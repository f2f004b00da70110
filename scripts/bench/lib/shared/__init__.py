"""What several benchmarks use: options, saved progress, statistics, stand-in engines and small tasks."""
