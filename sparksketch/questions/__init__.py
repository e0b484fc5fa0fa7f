"""The public functions that take a source and return an answer."""
