"""A model at each of ScratchV's own levels."""
