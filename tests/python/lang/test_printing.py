"""`print` within kernels."""

import plait.lang as ti


def printed(kernel, capfd, *arguments):
    kernel(*arguments)
    ti.sync()
    return capfd.readouterr().out


def test_values_print_as_in_taichi(device, capfd):
    @ti.kernel
    def show(n: int, x: float):
        print(n, x, n < 2, 2.5, True, ti.f64(0.1), ti.u8(200), "100%d")
        print(ti.Vector([n, 2]), ti.Matrix([[x, 2], [3, 4]]), [n, (x,)], sep="|", end="!\n")
        print()
        print(ti.Struct(a=n, v=ti.Vector([n, n])), None)

    assert printed(show, capfd, 1, 1.5).splitlines() == [
        "1 1.500000 1 2.500000 1 0.100000000000 200 100%d",
        "[1, 2]|[[1.500000, 2.000000], [3.000000, 4.000000]]|[1, [1.500000]]!",
        "",
        "{'a': 1, 'v': [1, 1]} None",
    ]


def test_formats_agree_with_python(device, capfd):
    @ti.pyfunc
    def show(n, x):
        print(f"{n} {n:05d} {n:+} {n:x} {n:<4}|{x:.2f} {x:>9.1e} {2.5} {'s'!r} {x:.{1}f}")
        print("{} {:.1f} {{}}".format(n, x), "{1:.3f} {0} {k}".format(n, x, k=n + 1))  # noqa: UP032
        print("%d %5.1f %s %d%%" % (n, x, "text", x), "n is " + f"{n}" + ".")  # noqa: UP031

    @ti.kernel
    def in_kernel(n: int, x: float):
        show(n, x)

    assert printed(in_kernel, capfd, 42, 1.5) == printed(show, capfd, 42, 1.5)


def test_a_format_applies_to_each_entry(device, capfd):
    @ti.kernel
    def show(v: ti.math.vec2):
        print(f"{v:.1f}")

    assert printed(show, capfd, [1, 2]) == "[1.0, 2.0]\n"


def test_lines_from_a_parallel_loop_stay_whole(device, capfd):
    @ti.kernel
    def show():
        print("first")
        for i in range(300):
            if i % 3 == 0:
                print(i, "squared is", i * i)
        print("last")

    first, *lines, last = printed(show, capfd).splitlines()
    assert (first, last) == ("first", "last")
    assert sorted(lines) == sorted(f"{i} squared is {i * i}" for i in range(0, 300, 3))
