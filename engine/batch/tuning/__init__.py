"""Improves a labelling task from labelled rows, keeping only the changes that win on rows held out."""
