"""Compositions of IR ops that more than one model format needs."""
