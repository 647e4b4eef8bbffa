"""Structs and their types."""

import copy

import pytest

import plait.lang as ti
from plait.lang.math import vec2

Ray = ti.types.struct(origin=vec2, bounces=ti.i32)


@ti.dataclass
class Disc:
    centre: vec2
    radius: float

    @ti.func
    def gap(self, ray):
        return (ray.origin - self.centre).norm() - self.radius

    def diameter(self):
        return 2 * self.radius


def test_a_struct_holds_what_it_is_given():
    struct = ti.Struct({"a": 1, "inner": {"b": [2, 3]}})
    struct.a, struct["inner"].b.y = 1.5, 4
    assert struct.to_dict() == {"a": 1.5, "inner": {"b": [2, 4]}}
    assert (struct.keys, len(struct), str(struct.inner)) == (["a", "inner"], 2, "{'b': [2, 4]}")
    assert ti.Struct(keys=3, items=4).keys == 3


def test_a_type_converts_its_members_and_zeroes_the_rest():
    ray = Ray([1, 2], bounces=2.75)
    before = copy.deepcopy(ray)
    ray.origin, ray.bounces = 5, 7.5
    assert ray.to_dict() == {"origin": [5.0, 5.0], "bounces": 7}
    assert before.to_dict() == {"origin": [1.0, 2.0], "bounces": 2}
    nested = ti.types.struct(ray=Ray, weight=float)(weight=1)
    assert nested.to_dict() == {"ray": {"origin": [0, 0], "bounces": 0}, "weight": 1}
    assert isinstance(nested.ray, Ray) and not isinstance(nested, Ray)
    assert Ray.cast(ti.Struct(bounces=1.5, origin=[0, 1])).bounces == 1


def test_methods_and_members_in_a_kernel(device):
    @ti.kernel
    def advance(ray: Ray) -> Ray:
        disc = Disc(vec2(1, 1), radius=2)
        loose = ti.Struct(step=disc.gap(ray), count=ray.bounces)
        return Ray(ray.origin + loose.step, loose.count + 1.5)

    assert advance(Ray([4, 5], 3)).to_dict() == {"origin": [7, 8], "bounces": 4}
    assert Disc(radius=1.5).diameter() == 3


def test_an_argpack_travels_as_one_argument(device):
    Pack = ti.types.argpack(scale=float, shift=vec2)

    @ti.kernel
    def apply(pack: Pack) -> vec2:
        return pack.scale * pack.shift

    assert apply(Pack(scale=2, shift=[1, 3])) == [2, 6]


def with_a_default():
    @ti.dataclass
    class Wrong:
        a: int = 1


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: Ray(0, 0, 0), ti.KernelSyntaxError, "has 2 members, but got 3"),
        (lambda: Ray(speed=1), ti.KernelSyntaxError, "has no member 'speed'"),
        (lambda: Ray(0, origin=1), ti.KernelSyntaxError, "two values for 'origin'"),
        (lambda: Ray([1, 2, 3]), ti.KernelTypeError, r"\(3\) i32\]' to '\[Tensor \(2\) f32"),
        (lambda: Ray.cast(ti.Struct(a=1)), ti.KernelSyntaxError, "Incompatible arguments"),
        (lambda: setattr(Ray(), "speed", 1), AttributeError, "no member 'speed'"),
        (lambda: ti.Struct([1, 2]), ti.KernelSyntaxError, "a dictionary or keywords"),
        (lambda: ti.types.struct(a=str), ti.KernelTypeError, "Invalid data type"),
        (with_a_default, ti.KernelSyntaxError, "Default value"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_the_arguments_of_a_field_are_in_taichis_order():
    x = ti.Struct.field({"a": float}, {}, 3, "heat", -1, True)
    assert (x.shape, x.name, x.offset, x.grad.shape) == ((3,), "heat", (-1,), (3,))
    with pytest.raises(ti.KernelTypeError, match="give a shape as `shape=`"):
        ti.Struct.field({"a": float}, (3, 3))
