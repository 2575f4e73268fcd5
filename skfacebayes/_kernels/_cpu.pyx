"""Processor feature detection, which must load on any processor."""

from libc.stdint cimport uint32_t


cdef extern from *:
    """
    #if defined(_M_X64) && defined(_MSC_VER)
    #include <intrin.h>
    #define IS_X86 1
    #define cpuid(leaf, subleaf, out) __cpuidex((int *)(out), leaf, subleaf)
    #define read_xcr0() ((uint32_t)_xgetbv(0))
    #elif defined(__x86_64__)
    #include <cpuid.h>
    #define IS_X86 1
    #define cpuid(leaf, subleaf, out) \\
        __cpuid_count(leaf, subleaf, (out)[0], (out)[1], (out)[2], (out)[3])
    static uint32_t read_xcr0(void) {
        uint32_t low, high;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }
    #else
    #define IS_X86 0
    #define cpuid(leaf, subleaf, out)
    #define read_xcr0() 0
    #endif

    #if defined(__ARM_FEATURE_DOTPROD) /* Apple silicon */
    #define has_arm_dot_product() 1
    #elif defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define has_arm_dot_product() ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    #elif defined(_M_ARM64)
    #include <windows.h>
    #define has_arm_dot_product() \\
        IsProcessorFeaturePresent(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE)
    #else
    #define has_arm_dot_product() 0
    #endif
    """
    bint IS_X86
    void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t* out)
    uint32_t read_xcr0()
    bint has_arm_dot_product()

cdef enum:
    EAX, EBX, ECX


cdef uint32_t _read_cpuid(uint32_t leaf, uint32_t subleaf, int index) noexcept:
    """Return one register of a CPUID leaf, or 0 if the processor lacks that leaf."""
    cdef uint32_t[4] registers = [0, 0, 0, 0]
    cpuid(0, 0, registers)
    if leaf > registers[EAX]:
        return 0
    cpuid(leaf, subleaf, registers)
    return registers[index]


cdef inline bint _has_bits(uint32_t value, uint32_t mask) noexcept:
    return value & mask == mask


cpdef list decode_x86_features(
    uint32_t leaf1_ecx, uint32_t leaf7_ebx, uint32_t leaf7_ecx, uint32_t leaf7_1_eax,
    uint32_t xcr0,
):
    """Return the instruction sets that CPUID reports and XCR0 enables, slowest first.

    Each includes the extensions that MSVC's `/arch` option may emit with it.
    """
    cdef bint avx2 = (
        _has_bits(xcr0, 0x06)  # the operating system saves the YMM registers
        and _has_bits(leaf1_ecx, 1 << 12 | 1 << 28)  # FMA, AVX
        and _has_bits(leaf7_ebx, 1 << 3 | 1 << 5 | 1 << 8)  # BMI1, AVX2, BMI2
    )
    supported = {
        "baseline": _has_bits(leaf1_ecx, 1 << 9),  # SSSE3
        "avx2": avx2,
        "avxvnni": avx2 and _has_bits(leaf7_1_eax, 1 << 4),
        "avx512": (
            avx2
            and _has_bits(xcr0, 0xE0)  # it saves the mask and ZMM registers
            and _has_bits(leaf7_ebx, 0xD0030000U)  # F, DQ, CD, BW, VL
            and _has_bits(leaf7_ecx, 1 << 11)  # VNNI
        ),
    }
    return [name for name in supported if supported[name]]


def get_instruction_sets():
    """Return the instruction sets that this processor supports, slowest first."""
    if not IS_X86:
        return ["baseline", "dotprod"] if has_arm_dot_product() else ["baseline"]
    cdef uint32_t leaf1_ecx = _read_cpuid(1, 0, ECX)
    return decode_x86_features(
        leaf1_ecx, _read_cpuid(7, 0, EBX), _read_cpuid(7, 0, ECX),
        _read_cpuid(7, 1, EAX) if _read_cpuid(7, 0, EAX) else 0,
        read_xcr0() if _has_bits(leaf1_ecx, 1 << 27) else 0,  # XGETBV needs OSXSAVE
    )
