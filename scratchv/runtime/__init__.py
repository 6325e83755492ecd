"""Running compiled code: memory, threads, the disk cache and the profiler."""
