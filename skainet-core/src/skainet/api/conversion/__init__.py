"""`convert`: the files that it writes, its report, and converting a hub model on first use."""
