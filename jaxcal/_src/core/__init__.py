"""Input rules, failure reporting, the passes over the data and the solvers."""
