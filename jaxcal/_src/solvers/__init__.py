"""Arrays in, an optimum and a status out."""
