"""The saved file formats. Every key is a literal."""
