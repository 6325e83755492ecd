"""The LLVM back end: the only code that imports llvmlite."""
