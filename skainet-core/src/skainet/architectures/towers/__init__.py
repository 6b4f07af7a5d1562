"""One file for each kind of vision tower. They are imported when a model first needs one."""
