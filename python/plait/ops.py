"""The ops. With a graph open each adds to it; with none, each runs at once.

Only a name that ends in an underscore aliases or writes.
"""

from . import _functions

globals().update(_functions.BUILDERS)
__all__ = list(_functions.BUILDERS)
