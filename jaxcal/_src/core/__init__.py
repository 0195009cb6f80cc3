"""Keeps a module name that pickles of release 0.1.0 hold."""
