"""The base of `Tensor` that has a method for each op whose first parameter is `x`."""

from . import _functions, _plait


class OpMethods(_plait.TensorHandle):
    __slots__ = ()


for _name, _builder in _functions.METHODS.items():
    setattr(OpMethods, _name, _builder)
