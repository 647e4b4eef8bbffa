"""Kernels so large that all of LLVM's passes would take minutes over them."""

import numpy as np
import pytest

import plait

TARGETS = ["cpu", "cpu:sse2", "cpu:wide"]
X = np.arange(-5, 32, dtype=np.int32)


def run(target, body, declarations=""):
    graph = plait.parse(f"""
        kernel @k {{
          operand x: i32[_]
          {declarations}
          %zero: i32 = constant 0
          %n = extent x axis=0
          {body}
        }}
        graph main(%x: i32[n]) {{
          Kernel(%x) code=@k
          output y = %x
        }}""")
    return np.asarray(plait.Session(graph, target).run({"x": X.copy()})["y"])


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_chain_of_arithmetic(target):
    steps = 5000
    chain = "".join(f"%b{k} = mul(%a{k}, %v) %a{k + 1} = add(%b{k}, %i)\n" for k in range(steps))
    body = f"""parallel for %i in range(%zero, %n) {{
        %v = load x[%i] %a0 = add(%v, %i) {chain} store x[%i], %a{steps} }}"""
    turns = np.arange(X.size, dtype=np.int32)
    expected = X + turns
    for _ in range(steps):
        expected = expected * X + turns
    np.testing.assert_array_equal(run(target, body), expected)


def test_a_long_chain_of_logic_before_a_loop():
    steps = 50_000
    chain = "".join(f"%b{k} = and(%a{k}, %p) %a{k + 1} = or(%b{k}, %q)\n" for k in range(steps))
    body = f"""%one: i32 = constant 1 %first = load x[%zero] %second = load x[%one]
        %p = less(%first, %zero) %q = less(%zero, %second) %a0 = less(%first, %second) {chain}
        parallel for %i in range(%one, %n) {{
          if %a{steps} {{ %j = add(%i, %one) %k = min(%j, %i) atomic add x[%k], %one }} }}"""
    np.testing.assert_array_equal(run("cpu", body), X + (np.arange(X.size) > 0))


def test_a_print_of_many_values(capfd):
    run("cpu", "%v = load x[%zero] print(" + "%v," * 16_384 + ")")
    assert capfd.readouterr().out.strip() == "-5" * 16_384


def test_many_functions():
    count = 1000
    functions = "".join(
        f"""function f{k}(%p{k}: i32): (i32) {{
          %q{k} = call f{k + 1}(%p{k}) %k{k}: i32 = constant {k} %r{k} = add(%q{k}, %k{k})
          return(%r{k}) }}"""
        for k in range(count)
    )
    functions += f"function f{count}(%p: i32): (i32) {{ return(%p) }}"
    body = (
        "parallel for %i in range(%zero, %n) { %v = load x[%i] %w = call f0(%v) store x[%i], %w }"
    )
    np.testing.assert_array_equal(run("cpu", body, functions), X + sum(range(count)))
