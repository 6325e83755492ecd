"""The pass manager, the pattern driver, and the passes that stay within one level."""
