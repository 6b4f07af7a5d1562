"""One module for each command. All are imported for `--help`, so each imports lightly."""
