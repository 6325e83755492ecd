"""`python -m scratchv`."""

from scratchv.cli import main

if __name__ == "__main__":
    main()
