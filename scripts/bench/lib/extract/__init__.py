"""Typed values from documents, beside one stock request."""
