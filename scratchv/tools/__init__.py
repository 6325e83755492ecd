"""What the commands do beyond the API: inspecting, verifying and timing a model."""
