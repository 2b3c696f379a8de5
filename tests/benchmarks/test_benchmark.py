"""The benchmark command, and the counts that its rows rest on."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

pytest.importorskip("torch")

from tools.benchmarks.jax_side import matmul_flops
from tools.benchmarks.screening import screen
from tools.benchmarks.torch_side import Variant

COMMAND = Path(__file__).parents[2] / "tools" / "benchmark.py"


def test_the_command_writes_a_row_for_each_job(tmp_path):
    choice = "--tiny --no-compile --rounds 1 --models s2vt --jobs train_shared search"
    command = [sys.executable, COMMAND, *choice.split(), "--json", "rows.json"]
    one_device = {"XLA_FLAGS": "--xla_backend_optimization_level=0", "JAX_NUM_CPU_DEVICES": "1"}
    environment = os.environ | one_device | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "train_shared" in done.stdout
    shared, search = rows = json.loads((tmp_path / "rows.json").read_text())
    for row in rows:
        assert row["ratio"] == pytest.approx(row["rate"] / row["baseline_rate"])
        variants = row["baseline_variants"]
        assert row["baseline_variant"] == max(variants, key=variants.get)
        assert min(row["peak_mb"], row["baseline_peak_mb"], row["matmul_share"]) > 0
    assert shared["shared_ratio"] == pytest.approx(shared["rate"] / shared["shared_baseline_rate"])
    assert search["steps"] == 7


def test_a_variant_that_fails_is_reported_and_another_wins():
    def build(variant):
        if variant != Variant("bfloat16"):
            raise NotImplementedError("no kernel")
        return lambda count: None

    screened = screen(
        build, [Variant("float32"), Variant("bfloat16")], compiled=True, count=1, seconds=0
    )
    assert screened.variant == Variant("bfloat16")
    names = "float32 eager", "bfloat16 compiled"
    assert screened.failures == dict.fromkeys(names, "NotImplementedError: no kernel")


def test_matmuls_are_counted_for_every_trip_of_a_loop():
    def program(x, w):
        x = jax.lax.scan(lambda x, _: (x @ w, None), x, length=5)[0]
        x = jax.lax.cond(x[0, 0] > 0, lambda: x @ w @ w, lambda: x @ w)
        return jax.lax.while_loop(lambda x: x[0, 0] > 0, lambda x: x @ w, x)

    jaxpr = jax.make_jaxpr(program)(jnp.ones((2, 3)), jnp.ones((3, 3))).jaxpr
    assert matmul_flops(jaxpr, while_steps=7) == (5 + 1 + 7) * (2 * 2 * 3 * 3)
    assert matmul_flops(jaxpr, 7, real_share=0.75) == (5 + 1.5 + 7) * (2 * 2 * 3 * 3)
    assert math.isnan(matmul_flops(jaxpr))
