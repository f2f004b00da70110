"""The quality and cost of chained reasoning."""
