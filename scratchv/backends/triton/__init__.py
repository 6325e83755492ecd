"""Fused functions as Triton kernels, in one Python module with their launcher."""
