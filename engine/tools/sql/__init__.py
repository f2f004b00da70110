"""SQL queries over a run's tables, on DuckDB in a process of its own."""
