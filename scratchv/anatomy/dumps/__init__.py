"""Triton's four stages, read as text: nothing here needs Triton itself."""
