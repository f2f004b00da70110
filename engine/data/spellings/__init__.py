"""How running text spells dates, times and numbers."""
