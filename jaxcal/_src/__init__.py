"""The implementation. Only names at the top of `jaxcal` are public."""

# A pickle may name any private module first, so the old names must be in place by then.
from jaxcal._src import public as public
