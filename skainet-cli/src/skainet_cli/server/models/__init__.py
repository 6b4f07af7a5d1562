"""The models that requests may reach, and those that are in memory."""
