"""A kernel that cannot be compiled raises at the call, and quotes the line."""

import textwrap

import numpy as np
import pytest

import plait.lang as ti

SYNTAX, NAME, TYPE = ti.KernelSyntaxError, ti.KernelNameError, ti.KernelTypeError
INDEX, OTHER = ti.KernelIndexError, ti.CompilationError

pytestmark = pytest.mark.host

PRELUDE = """\
import math
x = ti.field(int, (2, 2))
outside = ti.ndarray(float, 3)
pair = ti.types.struct(a=int, b=int)
LIMIT = 3

@ti.func
def inlined(p, q=1): return p
@ti.func
def endless(p): return endless(p)
@ti.func
def sized(v: ti.math.vec2): pass
@ti.func
def flat(array: ti.types.ndarray(ti.math.vec2)): pass
@ti.func
def plain(array: ti.types.ndarray(float)): pass
@ti.func
def starred(*p): pass
@ti.func
def increment(p: ti.template()): p += 1
@ti.real_func
def weigh(weight: ti.types.ndarray()): pass
@ti.real_func
def refer(p: ti.ref(int)): p += 1
@ti.real_func
def untyped(p): pass
@ti.real_func
def silent(p: int): return p
@ti.kernel
def other(): pass
"""


@pytest.fixture
def define(tmp_path):
    def kernel_with(body, returns=""):
        path = tmp_path / "user.py"
        head = f"@ti.kernel\ndef wrong(a: ti.types.ndarray(), n: int){returns}:\n"
        path.write_text(PRELUDE + head + textwrap.indent(body, "    ") + "\n")
        names = {"ti": ti}
        exec(compile(path.read_text(), path, "exec"), names)
        return lambda: names["wrong"](ti.Vector.ndarray(3, int, 2), 1)

    return kernel_with


# The body, what the carets of the first quote stand under, the class and the message.
MISTAKES = [
    ("b = n + missing", "missing", NAME, 'Name "missing" is not defined'),
    ("if n:\n    b = 1\nprint(b)", "b", NAME, 'Name "b" is not defined'),
    ("for i in range(2):\n    pass\nprint(i)", "i", NAME, 'Name "i"'),
    ("assert n, missing", "missing", NAME, 'Name "missing"'),
    ("print('é→', missing)", "missing", NAME, 'Name "missing"'),
    ("try:\n    pass\nfinally:\n    pass", "try:", SYNTAX, 'Unsupported node "Try"'),
    ("import os", "import os", SYNTAX, 'Unsupported node "Import"'),
    ("with a:\n    pass", "with a:", SYNTAX, 'Unsupported node "With"'),
    ("raise ValueError", "raise ValueError", SYNTAX, 'Unsupported node "Raise"'),
    ("f = lambda: 1", "lambda: 1", SYNTAX, 'Unsupported node "Lambda"'),
    ("s = {1, 2}", "{1, 2}", SYNTAX, 'Unsupported node "Set"'),
    ("yield n", "yield n", SYNTAX, 'Unsupported node "Yield"'),
    ("def f():\n    pass", "def f():", SYNTAX, "Function definition is not allowed"),
    ("b = n is None", "n is None", SYNTAX, 'Operator "is"'),
    ("b = n in [1]", "n in [1]", SYNTAX, "only supported inside `ti.static`"),
    ("n += 1", "n += 1", SYNTAX, 'Kernel argument "n" is immutable'),
    ("LIMIT += 1", "LIMIT += 1", SYNTAX, "belongs to Python"),
    ("b = ti.static(1)\nb = 2", "b = 2", SYNTAX, "Variable 'b' cannot be assigned"),
    ("b = 1\nb = ti.static(2)", "b = ti.static(2)", SYNTAX, "Recreating variables"),
    ("b = 1\nb: float = 2", "b: float = 2", SYNTAX, "`b` is i32 already"),
    ("b, c = 1, 2, 3", "b, c = 1, 2, 3", SYNTAX, "number of targets"),
    ("b, c = n", "b, c = n", SYNTAX, "Cannot unpack type: i32"),
    ("ti.atomic_add(1, n)", "ti.atomic_add(1, n)", SYNTAX, "non-writable target"),
    ("increment(n + 1)", "increment(n + 1)", SYNTAX, "cannot be assigned"),
    ("for i in range(0, 4, 2):\n    pass", "for i in range(0, 4, 2):", SYNTAX, "1 or 2 arguments"),
    ("for i in range(2):\n    break", "break", SYNTAX, "Cannot break in the outermost loop"),
    ("for n in range(2):\n    pass", "for n in range(2):", SYNTAX, "already declared"),
    ("for i in ti.ndrange(2, 2):\n    pass", "for i in ti.ndrange(2, 2):", SYNTAX, "1 and 2"),
    ("for i in ti.static([1]):\n    if n:\n        break", "break", SYNTAX, "non-static `if`"),
    ("while n:\n    pass\nelse:\n    pass", "while n:", SYNTAX, "'else' clause for 'while'"),
    ("if n:\n    return", "return", SYNTAX, "Return inside non-static if/for"),
    ("return n", "return n", SYNTAX, "must be annotated with a return type"),
    ("other()", "other()", SYNTAX, "Kernels cannot call other kernels"),
    ("inlined(1, 2, 3)", "inlined(1, 2, 3)", SYNTAX, "Too many arguments"),
    ("inlined(q=2)", "inlined(q=2)", SYNTAX, "Parameter `p` missing"),
    ("inlined(1, p=2)", "inlined(1, p=2)", SYNTAX, "Multiple values for argument 'p'"),
    ("inlined(1, r=2)", "inlined(1, r=2)", SYNTAX, "Unexpected argument 'r'"),
    ("untyped(1)", "untyped(1)", SYNTAX, "must be type annotated"),
    ("silent(1)", "silent(1)", SYNTAX, "must be annotated with a return type"),
    ("v = a[0]\nv[-1] = 1", "v[-1]", SYNTAX, "Negative indices are not supported"),
    ("b = ti.math.eye(2)[n, -1]", "ti.math.eye(2)[n, -1]", SYNTAX, "Negative indices"),
    ("starred(1)", "starred(1)", SYNTAX, "`starred` cannot take `*args`"),
    ("x[0:1, 0] = 1", "x[0:1, 0]", SYNTAX, "slice"),
    ("x.from_numpy(1)", "x.from_numpy", SYNTAX, "only from Python"),
    ("b = a[0].w", "a[0].w", SYNTAX, "vec3 only has attributes"),
    ("b = 1 if a[0] else 2", "1 if a[0] else 2", SYNTAX, "ti.select"),
    ("print('{} {}'.format(n))", "'{} {}'.format(n)", SYNTAX, "positional argument"),
    (
        "a[0] = ti.Vector([1, 2])",
        "a[0] = ti.Vector([1, 2])",
        TYPE,
        "cannot assign '[Tensor (2) i32]' to '[Tensor (3) i32]'",
    ),
    ("x[0, 0] = a[0]", "x[0, 0] = a[0]", TYPE, "cannot assign '[Tensor (3) i32]' to 'i32'"),
    ("x[0, 0] = 'one'", "x[0, 0] = 'one'", TYPE, "cannot assign 'str' to 'i32'"),
    ("x[0, 0] += a[0]", "x[0, 0] += a[0]", TYPE, "unsupported operand type(s) for 'atomic_add'"),
    ("b = 1.0\nb |= 1", "b |= 1", TYPE, "'atomic_or': 'f32' and 'i32'"),
    ("b = pair()\nb = ti.Struct(c=1)", "b = ti.Struct(c=1)", TYPE, "Member mismatch"),
    (
        "weigh(outside)",
        "weigh(outside)",
        TYPE,
        "Expected ndarray in the kernel argument for argument weight",
    ),
    ("flat(a)", "flat(a)", OTHER, "argument array - required element type: VectorType[2, f32]"),
    ("plain(a)", "plain(a)", TYPE, "Expect element type f32 for argument array, but get [Tensor"),
    ("sized(a[0])", "sized(a[0])", SYNTAX, "is expected to be a Matrix with n 2, but got 3"),
    ("b = 1.0\nrefer(b)", "refer(b)", TYPE, "a reference to i32, but is given f32"),
    ("outside[0] = 1", "outside[0]", TYPE, "must be an argument of the kernel"),
    ("b = x", "b = x", TYPE, "`b = ti.static(...)`"),
    ("b = 2**31", "b = 2**31", TYPE, "exceeded the range of default_ip"),
    ("x[0, 0] = 2**40", "x[0, 0] = 2**40", TYPE, "exceeded the range of default_ip"),
    ("b = 1 + (1.5 * n << 1)", "1.5 * n << 1", TYPE, "unsupported operand type(s) for '<<'"),
    ("b = n + 's' + 1", "n + 's'", TYPE, "unsupported operand"),
    ("b = n and 0.5", "n and 0.5", TYPE, "unsupported operand type(s) for 'and'"),
    ("if n / 2:\n    pass", "if n / 2:", TYPE, "`if` conditions must be an integer; found f32"),
    ("b = x[0.5, 0]", "x[0.5, 0]", TYPE, "indices must be integers, however 'f32'"),
    ("b = [1, 2][n]", "[1, 2][n]", TYPE, "only at compile time"),
    ("b = n[0]", "n[0]", TYPE, "is a scalar"),
    ("if ti.static(n > 0):\n    pass", "ti.static(n > 0)", TYPE, "compile-time constants"),
    ("ti.static_assert(n)", "ti.static_assert(n)", TYPE, "non-static condition"),
    ("for i in [1, 2]:\n    pass", "for i in [1, 2]:", TYPE, "Cannot loop over the object list"),
    ("for i in range(2**31):\n    pass", "for i in range(2**31):", TYPE, "cannot hold"),
    ("b = math.sqrt(n)", "math.sqrt(n)", TYPE, "`ti.sqrt`"),
    ("print(f'{n:.2f}')", "{n:.2f}", TYPE, "'.2f' doesn't match 'i32'"),
    ("x[0] = 1", "x[0]", INDEX, "Field with dim 2 accessed with indices of dim 1"),
    ("b = a[0, 1]", "a[0, 1]", INDEX, "Array with dim 1 accessed with indices of dim 2"),
    ("b = a[0][0, 1]", "a[0][0, 1]", INDEX, "Expected 1 indices, got 2"),
    ("for i in x:\n    pass", "for i in x:", INDEX, "(1 != 2)"),
    ("b = 1 / 0", "1 / 0", OTHER, "ZeroDivisionError"),
    ("b = x.nothing", "x.nothing", OTHER, "AttributeError"),
    ("endless(n)", "endless(n)", OTHER, "`ti.real_func` recurses at run time"),
    (
        "ti.loop_config(bit_vectorize=True, serialize=True)\nfor i in a:\n    pass",
        "for i in a:",
        OTHER,
        "`bit_vectorize` needs a loop at the top level",
    ),
]


@pytest.mark.parametrize(("body", "marked", "kind", "message"), MISTAKES)
def test_a_mistake_is_quoted(define, body, marked, kind, message):
    call = define(body)
    with pytest.raises(kind) as caught:
        call()
    assert type(caught.value) is kind
    _, heading, line, carets, *rest = str(caught.value).split("\n")
    assert message in rest[-1]
    number = int(heading.split("line ")[1].split(",")[0])
    assert heading.endswith(f'user.py", line {number}, in wrong:')
    assert line == "    " + body.split("\n")[number - PRELUDE.count("\n") - 3]
    assert marked in line[carets.index("^") : len(carets)]
    assert len(carets.strip()) == len(marked) or "f'" in body  # Python 3.11 marks a whole f-string.


@pytest.mark.parametrize(
    ("returns", "body", "kind", "message"),
    [
        ("int", "pass", SYNTAX, "does not have a return statement"),
        ("int", "return", TYPE, "cannot return 'NoneType' as 'i32'"),
        ("int", "return a[0]", TYPE, "cannot assign '[Tensor (3) i32]' to 'i32'"),
        ("ti.math.vec2", "return n", TYPE, "cannot return 'i32' as '[Tensor (2) f32]'"),
        ("tuple[int, int]", "return 1, 2, 3", TYPE, "a tuple of 2 values"),
        ("str", "return 1", TYPE, "Invalid data type"),
    ],
)
def test_a_return_must_fit_its_annotation(define, returns, body, kind, message):
    with pytest.raises(kind) as caught:
        define(body, f" -> {returns}")()
    assert message in str(caught.value)
    assert "^" in str(caught.value)


def test_each_inlined_call_is_quoted_and_the_kernel_stays_usable():
    @ti.func
    def inner(v):
        return v.dot(ti.Vector([1, 2]))

    @ti.func
    def outer(v):
        return 1 + inner(v)

    @ti.kernel
    def first(a: ti.types.ndarray()) -> int:
        return outer(a[0]) if a.shape[0] > 0 else 0

    with pytest.raises(TypeError) as caught:
        first(ti.Vector.ndarray(3, int, 1))
    lines = str(caught.value).split("\n")
    assert [line.split()[-1] for line in lines[1:10:3]] == ["first:", "outer:", "inner:"]
    assert lines[5:7] == ["        return 1 + inner(v)", "                   ^^^^^^^^"]
    assert first(ti.Vector.ndarray(2, int, 1)) == 1


def test_a_failure_of_plain_python_keeps_its_traceback():
    def helper():
        return np.ones(2).reshape(3)

    @ti.kernel
    def call():
        helper()

    with pytest.raises(ti.CompilationError, match="ValueError: cannot reshape") as caught:
        call()
    assert isinstance(caught.value.__cause__, ValueError)
