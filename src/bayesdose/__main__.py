"""`python -m bayesdose`."""

from bayesdose.cli import main

if __name__ == "__main__":
    main()
