"""The compiled kernels, with the fastest instruction set that the processor has."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

try:
    from ._cpu import get_instruction_sets
except ModuleNotFoundError as error:
    raise ImportError(
        "this is skfacebayes's source directory, which has no compiled kernels; "
        "install it with pip, then start Python in another directory or as `python -P`"
    ) from error

# The build omits the instruction sets that its compiler does not support.
SUPPORTED = [
    name for name in get_instruction_sets() if find_spec(f"{__name__}._gemm_{name}")
]
if not SUPPORTED:
    raise ImportError(
        "skfacebayes needs a processor with SSSE3, which this one lacks; in a virtual "
        "machine, choose a newer CPU type, such as the host's"
    )

INSTRUCTION_SET = os.environ.get("SKFACEBAYES_SIMD") or SUPPORTED[-1]
if INSTRUCTION_SET not in SUPPORTED:
    raise ImportError(
        f"SKFACEBAYES_SIMD is {INSTRUCTION_SET!r}; this processor accepts {SUPPORTED}"
    )

# A dot-product extension has its own build of `_gemm` only.
_SIMD_BUILD = {"avxvnni": "avx2", "dotprod": "baseline"}.get(
    INSTRUCTION_SET, INSTRUCTION_SET
)

# `kernels` cimports `_simd` and `_gemm`, which binds it to the modules of those names.
sys.modules[f"{__name__}._simd"] = import_module(f"._simd_{_SIMD_BUILD}", __name__)
sys.modules[f"{__name__}._gemm"] = import_module(f"._gemm_{INSTRUCTION_SET}", __name__)
