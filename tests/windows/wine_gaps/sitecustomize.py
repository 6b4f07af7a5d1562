"""Python runs this first under Wine, where it must do without two functions that Wine 8 lacks."""

import _winapi
import sys

del _winapi.CopyFile2  # shutil then copies by itself
sys.modules["_wmi"] = None  # platform then reads the registry
