"""The converters, one file a family. `registry.py` lists the families."""
