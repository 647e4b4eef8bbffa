"""What is dropped is freed at once, with no help from the garbage collector."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import plait
import plait.lang as ti
from tests.python.support import raises

pytestmark = pytest.mark.host


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


@ti.real_func
def first(x: ti.template()) -> float:
    return x[0]


@ti.func
def misspelt():
    return nothing  # noqa: F821


def failing():
    return 1 // 0


@ti.kernel
def use(owner: ti.template(), a: ti.types.ndarray(), fault: ti.template()):
    for i in owner.x:
        a[i] = owner.x[i] + first(owner.x) + 1
        if ti.static(fault):
            a[i] = sum([fault() for _ in range(2)])


@ti.data_oriented
class Owner:
    def __init__(self):
        self.x = ti.field(float, 4)

    @ti.kernel
    def clear(self):
        self.x.fill(0)


@pytest.mark.parametrize("fault", [None, misspelt, failing, "not callable"])
def test_the_arguments_of_a_call_that_compiled_or_failed_to(fault):
    owner, a = Owner(), np.zeros(4)
    owner.clear()
    with contextlib.suppress(*([ti.CompilationError] if fault else [])):
        use(owner, a, fault)
    assert a.tolist() == [0 if fault else 1] * 4
    references = [weakref.ref(alive) for alive in (owner, owner.x, owner.x.tensor, a)]
    del owner, a
    assert [reference() for reference in references] == [None] * 4


def test_the_arguments_of_a_call_that_was_refused_or_raised():
    @ti.kernel
    def bare(a: ti.types.ndarray(), b):
        pass

    @ti.kernel
    def stray(a: ti.types.ndarray(ndim=1), b: int):
        a[b] = 1

    ti.init(debug=True)
    for kernel, shape, b in [(bare, 2, 0), (stray, (2, 2), 0), (stray, 2, "0"), (stray, 2, 9)]:
        a = ti.ndarray(float, shape)
        memory = weakref.ref(a.tensor)
        with contextlib.suppress(plait.Error):
            kernel(a, b)
            pytest.fail("it did not raise")
        del a
        assert memory() is None


def test_a_kernel_and_the_fields_that_it_closes_over():
    def run():
        x = ti.Struct.field({"a": ti.math.vec2}, shape=2)

        @ti.kernel
        def fill():
            x.fill(1)

        fill()
        return weakref.ref(x.a.tensor)

    assert run()() is None


def test_the_locals_beside_a_kernel_with_quoted_annotations():
    kind, a = ti.types.ndarray(), np.zeros(2)

    @ti.kernel
    def set_first(x: "kind"):
        x[0] = 1

    set_first(a)
    assert a[0] == 1
    reference = weakref.ref(a)
    del a
    assert reference() is None


def test_a_component_keeps_the_memory_but_not_its_field():
    vectors = ti.Vector.field(2, float, 3)
    vectors.fill([1, 2])
    component, memory = vectors.get_scalar_field(1), weakref.ref(vectors.tensor)
    del vectors
    assert component.to_numpy().tolist() == [2] * 3
    del component
    assert memory() is None


def test_a_component_that_outlives_its_field_is_destroyed_with_their_tree():
    builder, vectors = ti.FieldsBuilder(), ti.Vector.field(2, float)
    builder.dense(ti.i, 3).place(vectors)
    component, memory = vectors.get_scalar_field(1), weakref.ref(vectors.tensor)
    component[0] = 1
    del vectors
    builder.finalize().destroy()
    assert memory() is None
    with raises(RuntimeError, "destroyed"):
        component.to_numpy()
