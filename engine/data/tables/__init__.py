"""Reads tables as people save them: delimited text, workbooks, Parquet, Arrow and data frames."""
