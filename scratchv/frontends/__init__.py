"""A file in, a graph-level program out. The only code that knows the formats."""
