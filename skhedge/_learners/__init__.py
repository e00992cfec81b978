"""The update rules, one to a file, and the base classes that they share."""
