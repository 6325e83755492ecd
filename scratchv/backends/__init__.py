"""From the IR to code that other tools take."""
