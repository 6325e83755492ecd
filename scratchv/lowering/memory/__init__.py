"""The memory plan: where in the arena each buffer lies. `plan.py` puts the parts together."""
