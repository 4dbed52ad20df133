"""The command line, which translates flags to calls of the public API."""
