"""What every schedule builds with: a kernel, its builder, and the reader of tensor elements."""
