"""Pictures: from a user's file to RGB pixels, and from those to patches. Imported on use."""
