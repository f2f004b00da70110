"""Users' data: files, tables, granted folders, and search over them."""
