"""A regular package, so that an installed one of this name cannot shadow it."""
