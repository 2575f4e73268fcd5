import os

import pytest

from skfacebayes._kernels import SUPPORTED, _cpu

# The register bits, from Intel's Software Developer's Manual.
FEATURES = {
    "ssse3": ("leaf1_ecx", 9),
    "fma": ("leaf1_ecx", 12),
    "avx": ("leaf1_ecx", 28),
    "bmi1": ("leaf7_ebx", 3),
    "avx2": ("leaf7_ebx", 5),
    "bmi2": ("leaf7_ebx", 8),
    "avx512f": ("leaf7_ebx", 16),
    "avx512dq": ("leaf7_ebx", 17),
    "avx512cd": ("leaf7_ebx", 28),
    "avx512bw": ("leaf7_ebx", 30),
    "avx512vl": ("leaf7_ebx", 31),
    "avx512_vnni": ("leaf7_ecx", 11),
    "avx_vnni": ("leaf7_1_eax", 4),
    "xmm_state": ("xcr0", 1),
    "ymm_state": ("xcr0", 2),
    "opmask_state": ("xcr0", 5),
    "zmm_upper_half_state": ("xcr0", 6),
    "zmm_upper_16_state": ("xcr0", 7),
}


def decode_features(names):
    registers = {register: 0 for register, _ in FEATURES.values()}
    for register, bit in map(FEATURES.get, names):
        registers[register] |= 1 << bit
    return _cpu.decode_x86_features(**registers)


def test_x86_instruction_sets_are_listed_slowest_first():
    assert decode_features(FEATURES) == ["baseline", "avx2", "avxvnni", "avx512"]
    assert decode_features([]) == []


@pytest.mark.parametrize(
    ("required", "expected"),
    [
        (
            ["fma", "avx", "bmi1", "avx2", "bmi2", "xmm_state", "ymm_state"],
            ["baseline"],
        ),
        (["avx_vnni"], ["baseline", "avx2", "avx512"]),
        (
            [name for name in FEATURES if name.startswith(("avx512", "zmm", "opmask"))],
            ["baseline", "avx2", "avxvnni"],
        ),
    ],
)
def test_an_x86_instruction_set_needs_each_of_its_features(required, expected):
    for name in required:
        assert decode_features(FEATURES.keys() - {name}) == expected, name


@pytest.mark.parametrize("name", SUPPORTED)
def test_only_the_selected_instruction_set_is_loaded(run_python, name):
    code = """
        import sys
        from skfacebayes._kernels import kernels
        names = {module.rpartition(".")[2] for module in sys.modules}
        print(*sorted(name for name in names if name.startswith(("_gemm_", "_simd_"))))
    """
    output = run_python(code, env={**os.environ, "SKFACEBAYES_SIMD": name})
    simd_name = {"avxvnni": "avx2", "dotprod": "baseline"}.get(name, name)
    assert output.split() == [f"_gemm_{name}", f"_simd_{simd_name}"]


def test_an_unsupported_instruction_set_is_an_import_error(run_python):
    code = """
        try:
            import skfacebayes._kernels
        except ImportError as error:
            print(error)
    """
    output = run_python(code, env={**os.environ, "SKFACEBAYES_SIMD": "mmx"})
    assert f"'mmx'; this processor accepts {SUPPORTED}" in output


def test_a_processor_without_ssse3_is_an_import_error(run_python):
    output = run_python("""
        import sys, types
        cpu = types.ModuleType("skfacebayes._kernels._cpu")
        cpu.get_instruction_sets = list
        sys.modules[cpu.__name__] = cpu
        try:
            from skfacebayes import detect_faces
        except ImportError as error:
            print(error)
    """)
    assert "SSSE3" in output
