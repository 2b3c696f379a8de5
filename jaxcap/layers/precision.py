"""The choice of floating-point type for matrix products."""

from typing import Literal

import jax
from numpy._core._multiarray_umath import __cpu_features__

from jaxcap.config import Precision


def resolve_precision(precision: Precision) -> Literal["float32", "bfloat16"]:
    """Turns `auto` into bfloat16 where the device multiplies it natively, else float32."""
    if precision != "auto":
        return precision
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        native = __cpu_features__.get("AVX512BF16", False)
    else:
        native = device.platform == "tpu" or _compute_capability(device) >= 8
    return "bfloat16" if native else "float32"


def _compute_capability(device: jax.Device) -> int:
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else 0
