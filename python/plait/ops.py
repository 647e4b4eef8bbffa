"""The ops. With a graph open each adds to it; with none, each runs at once.

Only a name that ends in an underscore aliases or writes.
"""

import types as _types

from . import _conventions, _functions

globals().update(_functions.BUILDERS)
__all__ = list(_functions.BUILDERS)

var_updates = _types.SimpleNamespace(**{name: globals()[name] for name in _conventions.VAR_UPDATES})

# These take or give more than tensors, so are written in Python, on top of the ops above.
from . import _control, _counting  # noqa: E402

globals().update(_control.OPS | _counting.OPS)
__all__ = list(dict.fromkeys([*__all__, *_control.OPS, *_counting.OPS]))
