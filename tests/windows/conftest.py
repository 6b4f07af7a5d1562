import sys

# Those run on Windows itself. Elsewhere, test_wine.py runs them under Wine.
collect_ignore = [] if sys.platform == "win32" else ["inside"]
