"""`python -m bctk` is the `bct` command."""

from bctk.cli.main import main

if __name__ == "__main__":
    main(prog_name="bct")
