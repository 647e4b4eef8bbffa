"""Losses and the steps of optimisers, by their formulas."""

import numpy as np

from tests.python.oracle.case import NUMBERS, Case, call, narrow, on_floats, sample, wide
from tests.python.oracle.networks import exact
from tests.python.support import FLOATS

SHAPES = [(2, 3), (), (0,)]


def positive(dtype, *shape):
    return np.asarray(np.abs(sample(np.dtype(np.float64), *shape)) + 1).astype(dtype)


def losses(probs, labels, ignore_index, log_prob):
    result = np.zeros(labels.shape, probs.dtype)
    for at in np.ndindex(*labels.shape):
        if labels[at] != ignore_index:
            result[at] = -(probs[at] if log_prob else np.log(probs[at]))[labels[at]]
    return result


def divisor(labels, ignore_index, reduction):
    return max(np.sum(labels != ignore_index), 1) if reduction == "mean" else 1


def nll_loss(probs, labels, ignore_index=None, reduction="mean", log_prob=False):
    each = losses(wide(probs), labels, ignore_index, log_prob)
    total = each if reduction == "none" else each.sum() / divisor(labels, ignore_index, reduction)
    return narrow(total, probs.dtype)


def nll_with_gradient(probs, labels, loss_grad=1, ignore_index=None, reduction="mean"):
    gradient = np.zeros(probs.shape, np.longdouble)
    for at in np.ndindex(*labels.shape):
        if labels[at] != ignore_index:
            gradient[at] = wide(probs[at]) - np.eye(probs.shape[-1])[labels[at]]
    gradient *= loss_grad / divisor(labels, ignore_index, reduction)
    return [nll_loss(probs, labels, ignore_index, reduction), narrow(gradient, probs.dtype)]


def loss_calls(**last):
    def calls(dtype):
        probs = (positive(np.float64, 2, 3, 4) / 4).astype(dtype)
        labels = np.array([[3, 0, -1], [1, 1, 2]], np.int32)
        padded = np.where(labels == 1, -100, labels)
        return [
            *(call(probs, labels, reduction=name) for name in ("mean", "sum", "none")),
            *(call(probs, padded, ignore_index=-100, reduction=r) for r in ("mean", "none")),
            call(probs[0], np.full(3, 9, np.uint8), ignore_index=9),
            call(probs[0, 0], np.array(2)),
            call(probs[:0], labels[:0]),
            call(probs, labels, **last),
        ]

    return calls


def updates(*rests):
    """A target and an update, and then each of `rests`, in which a float may be a tensor."""

    def calls(dtype):
        rows = [call(sample(dtype, *s), positive(dtype, *s), *r) for s in SHAPES for r in rests]
        given = [np.array(number, np.float32) for number in rests[-1]]
        return [*rows, call(sample(dtype, 3), positive(np.float16, 3), *given)]

    return calls


def accumulate_calls(dtype):
    return [call(sample(dtype, *s), positive(dtype, *s), *f) for s in SHAPES for f in [(), (2,)]]


def sparse_accumulate(t, update, indices, axis=0, f=1):
    result = exact(t).copy()
    np.add.at(result, (*[slice(None)] * axis, indices), exact(update) * f)
    return narrow(result, t.dtype)


def sparse_calls(dtype):
    t, indices = sample(dtype, 3, 4), np.array([2, 0, 2])
    return [
        call(t, positive(dtype, 3, 4), indices),
        call(t, positive(dtype, 3, 3), indices, 1, 2),
        call(t, sample(dtype, 0, 4), indices[:0]),
    ]


def adam(m, v, weight=0, time_step=None, weight_decay=0, beta1=0, beta2=0, epsilon=1e-7):
    if time_step is not None:
        m, v = m / (1 - beta1 ** (time_step + 1)), v / (1 - beta2 ** (time_step + 1))
    return m / (np.sqrt(v) + epsilon) + weight_decay * weight


def adamax(m, v, weight=0, time_step=None, weight_decay=0, beta1=0.9, epsilon=1e-7):
    return m / (1 - beta1 ** (time_step + 1)) / (v + epsilon) + weight_decay * weight


def updater_calls(*rows):
    def calls(dtype):
        return [
            call(sample(dtype, *shape), positive(dtype, *shape), **row(positive(dtype, *shape)))
            for shape in SHAPES
            for row in rows
        ]

    return calls


def adam_var_update(t, x, r1, r2, learning_rate=1, max_weight_norm=np.inf):
    above, below = min(np.sqrt(r1), max_weight_norm), np.sqrt(r2)
    return t - learning_rate * (above / below if above and below else 1) * x


def formula(function, calls):
    return Case(on_floats(function), calls, FLOATS, ulps=4, scale=4)


STEP = np.array(2, np.int32)

CASES = {
    "nll_loss": Case(nll_loss, loss_calls(log_prob=True), FLOATS, ulps=8, ties=True),
    "nll_loss_with_softmax_grad": Case(
        nll_with_gradient, loss_calls(loss_grad=0.25), FLOATS, ulps=8, ties=True
    ),
    "accumulate_": Case(
        lambda t, x, f=1: narrow(exact(t) + exact(x) * f, t.dtype), accumulate_calls, NUMBERS
    ),
    "accumulate_square_": formula(lambda t, x, f=1: t + f * x * x, updates((), (0.3,))),
    "accumulate_mean_": formula(lambda t, x, n: t + (x - t) / (n + 1), updates((0,), (4.0,))),
    "accumulate_moving_average_": formula(lambda t, x, f: f * t + (1 - f) * x, updates((0.9,))),
    "accumulate_moving_average_square_": formula(
        lambda t, x, f: f * t + (1 - f) * x * x, updates((0.999,))
    ),
    "sparse_accumulate_": Case(sparse_accumulate, sparse_calls, NUMBERS),
    "accumulator_scale_": Case(
        lambda t, f: narrow(exact(t) * f, t.dtype) if f else np.zeros_like(t),
        lambda dtype: [
            *(call(sample(dtype, *shape), 3) for shape in SHAPES),
            *([call(np.array([np.nan, np.inf, -1], dtype), 0.0)] if dtype in FLOATS else []),
        ],
        NUMBERS,
    ),
    "accumulator_zero_": Case(
        np.zeros_like, lambda dtype: [call(sample(dtype, *s)) for s in SHAPES]
    ),
    "copy_var_update_": Case(lambda t, x: x.astype(t.dtype), updates(())),
    "adam_updater": formula(
        adam,
        updater_calls(
            lambda w: {},
            lambda w: {"weight": w, "weight_decay": 0.1, "epsilon": 0.5},
            lambda w: {"time_step": STEP, "beta1": 0.9, "beta2": 0.999},
        ),
    ),
    "adamax_updater": formula(
        adamax,
        updater_calls(
            lambda w: {"time_step": STEP},
            lambda w: {"time_step": 0, "weight": w, "weight_decay": 0.1, "beta1": 0.5},
        ),
    ),
    "lamb_square": Case(
        lambda x: np.sum(wide(x) ** 2).astype(np.float64 if x.dtype == np.float64 else np.float32),
        lambda dtype: [call(sample(dtype, *shape)) for shape in SHAPES],
        FLOATS,
    ),
    "adam_var_update": formula(
        adam_var_update, updates((0, 4), (4, 0, 0.5), (9, 4), (9, 4, 0.1, 2), (9, 4, 0.1, 10))
    ),
}
