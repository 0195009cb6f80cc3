"""What an accelerator would run, read from the program. No test here needs one."""

import re

import jax
import numpy as np
import pytest
from jax.extend import core

import jaxcal
from tests.interop.cases import TRACEABLE, problem

ROUNDING_TRICK = re.compile(r"0x4B400000|1\.25829\d*e\+0?7", re.I)  # 1.5·2²³, in the CPU's exp.


def lowered(platform, function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def decompose(y, z):
    return jaxcal.loss_decomposition(y, logits=z)


@pytest.mark.parametrize("shape", [(512,), (512, 10), (8_192, 1_024)])
def test_cuda_gets_no_arithmetic_that_is_tuned_for_a_cpu(shape):
    data = np.zeros(shape[0], np.int32), jax.ShapeDtypeStruct(shape, np.float32)
    assert ROUNDING_TRICK.search(lowered("cpu", decompose, *data))
    assert not ROUNDING_TRICK.search(lowered("cuda", decompose, *data))


def depth_of_reads(jaxpr, depths, size):
    """For each output, the longest chain of reductions over `size` elements that it waits for.

    Reductions that do not wait for each other are fused into one read. Of a `cond`, this follows
    the last branch: the accelerators', or that of a fast path which vouches for its answer.
    """
    known = dict(zip(jaxpr.invars, depths, strict=True))

    def depth(atom):
        return 0 if isinstance(atom, core.Literal) else known.get(atom, 0)

    for eqn in jaxpr.eqns:
        given, inner = [depth(x) for x in eqn.invars], list(core.jaxprs_in_params(eqn.params))
        is_large = any(x.aval.size >= size for x in eqn.invars)
        assert not (is_large and eqn.primitive.name in ("while", "scan"))
        if is_large and inner:
            found = depth_of_reads(inner[-1], given[-len(inner[-1].invars) :], size)
        else:
            is_read = is_large and eqn.primitive.name.startswith(("reduce", "dot", "arg"))
            found = [max(given, default=0) + is_read] * len(eqn.outvars)
        known.update(zip(eqn.outvars, found, strict=True))
    return [depth(x) for x in jaxpr.outvars]


def test_the_decomposition_reads_large_logits_once():
    n, k = 8_192, 128_000
    data = np.zeros(n, np.int32), jax.ShapeDtypeStruct((n, k), jax.numpy.bfloat16)
    assert max(depth_of_reads(jax.make_jaxpr(decompose)(*data).jaxpr, [0, 0], n * k)) == 1


def trips(jaxpr):
    for eqn in jaxpr.eqns:
        inner = list(core.jaxprs_in_params(eqn.params))
        if eqn.params.get("branches_platforms"):
            inner = inner[-1:]
        yield eqn.params["length"] if eqn.primitive.name == "scan" else 0
        for one in inner:
            yield from trips(one)


@pytest.mark.slow
@pytest.mark.parametrize("case", TRACEABLE)
def test_no_loop_has_a_trip_for_each_row(case):
    data = problem()
    assert len(data.y) not in trips(jax.make_jaxpr(TRACEABLE[case])(data).jaxpr)
