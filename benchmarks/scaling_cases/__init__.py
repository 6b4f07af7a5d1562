"""The cases of `scaling.py`. Each group is a module with a function `cases`."""
