/* The SIMD primitives that compilers do not derive from a plain loop.
 *
 * vec_load, vec_store  VECTOR_BYTES bytes, unaligned
 * vec_load_rgb         16 bytes from every 12th address, concatenated
 * vec_load_widen       INT16_LANES signed bytes, sign-extended to 16 bits
 * vec_broadcast32      4 bytes, repeated across the vector
 * vec_broadcast128     16 bytes, repeated across the vector
 * vec_shuffle8         table[index] in each byte, for a broadcast table and indices
 *                      below 16; the index 128 selects 0
 * vec_add8, vec_add16  wrapping sums of 8-bit and of 16-bit lanes
 * vec_high_bytes       the high byte of each 16-bit lane, zero-extended
 * vec_dot2             in each 16-bit lane, the dot product of two unsigned and two
 *                      signed bytes; it must not overflow
 * vec_add_pairwise     adds two signed 16-bit lanes to each 32-bit lane
 * vec_barrier          the identity; without it, GCC reassociates a running sum and
 *                      spills registers
 * vec_dot4             adds to each partial sum the dot product of four bytes in
 *                      [0, 127] and four in [-32, 32]
 * vec_begin_partial    starts the partial sums for some 32-bit sums; they hold at least
 *                      MIN_WIDENING_INTERVAL calls of vec_dot4
 * vec_end_partial      the 32-bit sums, including the partial sums
 *
 * The build defines USE_DOT_PRODUCT to select VNNI or Arm's dot-product extension.
 */
#include <stdint.h>
#include <string.h>

#if defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off) /* the equivalent of -ffp-contract=off */
#endif

static inline int32_t load_int32(const void *p) {
    int32_t value;
    memcpy(&value, p, 4);
    return value;
}

#if defined(__SSSE3__) || defined(_M_X64)
#include <immintrin.h>
#define load128(p) _mm_loadu_si128((const __m128i *)(p))
#define load256(p) _mm256_loadu_si256((const __m256i *)(p))
#define load_rgb256(p) \
    _mm256_inserti128_si256(_mm256_castsi128_si256(load128(p)), load128((p) + 12), 1)
#if defined(__AVX512BW__)
typedef __m512i Vector;
#define X86(name) _mm512_##name
#define vec_load_rgb(p) \
    _mm512_inserti64x4(_mm512_castsi256_si512(load_rgb256(p)), load_rgb256((p) + 24), 1)
#define vec_load_widen(p) _mm512_cvtepi8_epi16(load256(p))
#define vec_broadcast128(p) _mm512_broadcast_i32x4(load128(p))
#elif defined(__AVX2__)
typedef __m256i Vector;
#define X86(name) _mm256_##name
#define vec_load(p) load256(p) /* GCC's memcpy would copy two 128-bit halves */
#define vec_store(p, v) _mm256_storeu_si256((__m256i *)(p), v)
#define vec_load_rgb(p) load_rgb256(p)
#define vec_load_widen(p) _mm256_cvtepi8_epi16(load128(p))
#define vec_broadcast128(p) _mm256_broadcastsi128_si256(load128(p))
#else
typedef __m128i Vector;
#define X86(name) _mm_##name
#define vec_load_widen(p) \
    _mm_srai_epi16(       \
        _mm_unpacklo_epi8(vec_zero(), _mm_loadl_epi64((const __m128i *)(p))), 8)
#define vec_broadcast128(p) load128(p)
#endif
#define vec_zero() X86(set1_epi32)(0)
#define vec_broadcast32(p) X86(set1_epi32)(load_int32(p))
#define vec_shuffle8(table, indices) X86(shuffle_epi8)(table, indices)
#define vec_add8(a, b) X86(add_epi8)(a, b)
#define vec_add16(a, b) X86(add_epi16)(a, b)
#define vec_high_bytes(a) X86(srli_epi16)(a, 8)
#define vec_dot2(a, b) X86(maddubs_epi16)(a, b)
#define vec_add_pairwise(sums, a) \
    X86(add_epi32)(sums, X86(madd_epi16)(a, X86(set1_epi16)(1)))

#elif defined(__aarch64__) || defined(_M_ARM64)
#include <arm_neon.h>
typedef uint8x16_t Vector;
#define as_int8(a) vreinterpretq_s8_u8(a)
#define as_int16(a) vreinterpretq_s16_u8(a)
#define as_uint16(a) vreinterpretq_u16_u8(a)
#define as_int32(a) vreinterpretq_s32_u8(a)
#define vec_zero() vdupq_n_u8(0)
#define vec_load_widen(p) vreinterpretq_u8_s16(vmovl_s8(vld1_s8(p)))
#define vec_broadcast32(p) vreinterpretq_u8_s32(vdupq_n_s32(load_int32(p)))
#define vec_broadcast128(p) vld1q_u8(p)
#define vec_shuffle8(table, indices) vqtbl1q_u8(table, indices)
#define vec_add8(a, b) vaddq_u8(a, b)
#define vec_add16(a, b) vreinterpretq_u8_u16(vaddq_u16(as_uint16(a), as_uint16(b)))
#define vec_high_bytes(a) vreinterpretq_u8_u16(vshrq_n_u16(as_uint16(a), 8))
#define vec_add_pairwise(sums, a) \
    vreinterpretq_u8_s32(vpadalq_s16(as_int32(sums), as_int16(a)))
static inline Vector vec_dot2(Vector a, Vector b) {
    int16x8_t even = vreinterpretq_s16_u16(vandq_u16(as_uint16(a), vdupq_n_u16(255)));
    int16x8_t odd = as_int16(vec_high_bytes(a)), weights = as_int16(b);
    int16x8_t sum = vmulq_s16(even, vshrq_n_s16(vshlq_n_s16(weights, 8), 8));
    return vreinterpretq_u8_s16(vmlaq_s16(sum, odd, vshrq_n_s16(weights, 8)));
}

#else
typedef union { uint8_t u8[16]; uint16_t u16[8]; int32_t i32[4]; } Vector;
#define MAP_LANES(n, statement) for (int i = 0; i < n; i++) statement; return a
#define vec_broadcast128(p) vec_load(p)
static inline Vector vec_zero(void) { Vector a; MAP_LANES(4, a.i32[i] = 0); }
static inline Vector vec_load_widen(const int8_t *p) {
    Vector a;
    MAP_LANES(8, a.u16[i] = p[i]);
}
static inline Vector vec_broadcast32(const void *p) {
    Vector a;
    MAP_LANES(4, a.i32[i] = load_int32(p));
}
static inline Vector vec_shuffle8(Vector table, Vector a) {
    MAP_LANES(16, a.u8[i] = a.u8[i] < 16 ? table.u8[a.u8[i]] : 0);
}
static inline Vector vec_add8(Vector a, Vector b) { MAP_LANES(16, a.u8[i] += b.u8[i]); }
static inline Vector vec_add16(Vector a, Vector b) { MAP_LANES(8, a.u16[i] += b.u16[i]); }
static inline Vector vec_high_bytes(Vector a) { MAP_LANES(8, a.u16[i] >>= 8); }
static inline Vector vec_dot2(Vector a, Vector b) {
    MAP_LANES(8, a.u16[i] = a.u8[2 * i] * (int8_t)b.u8[2 * i]
                          + a.u8[2 * i + 1] * (int8_t)b.u8[2 * i + 1]);
}
static inline Vector vec_add_pairwise(Vector a, Vector b) {
    MAP_LANES(8, a.i32[i / 2] += (int16_t)b.u16[i]);
}
#endif

enum { VECTOR_BYTES = sizeof(Vector) };
enum { INT16_LANES = VECTOR_BYTES / 2, INT32_LANES = VECTOR_BYTES / 4 };
/* The GEMM tile, whose MR x NR 32-bit sums fit in the registers. */
enum { MR = VECTOR_BYTES == 64 ? 8 : 4, NR = 2 * INT32_LANES };

#ifndef vec_load
static inline Vector vec_load(const void *p) {
    Vector v;
    memcpy(&v, p, VECTOR_BYTES);
    return v;
}
static inline void vec_store(void *p, Vector v) { memcpy(p, &v, VECTOR_BYTES); }
#endif

#ifndef vec_load_rgb
#define vec_load_rgb(p) vec_load(p)
#endif

static inline Vector vec_barrier(Vector sum) {
#if defined(__GNUC__) && defined(__SSSE3__)
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

#ifdef USE_DOT_PRODUCT
enum { MIN_WIDENING_INTERVAL = 1 };
#define vec_begin_partial(sums) (sums)
#define vec_end_partial(sums, partial) (partial)
static inline Vector vec_dot4(Vector partial, Vector a, Vector b) {
#if defined(__aarch64__) || defined(_M_ARM64)
    return vreinterpretq_u8_s32(vdotq_s32(as_int32(partial), as_int8(a), as_int8(b)));
#elif defined(__GNUC__) && !defined(__clang__)
    /* With the intrinsics, GCC copies every sum twice at each step. */
#ifdef __AVX512BW__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(a), "v"(b));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(partial) : "x"(a), "x"(b));
#endif
    return partial;
#elif defined(__AVX512BW__)
    return _mm512_dpbusd_epi32(partial, a, b);
#else
    return _mm256_dpbusd_avx_epi32(partial, a, b);
#endif
}
#else /* Partial sums have 16 bits, since widening costs as much as multiplying. */
enum { MIN_WIDENING_INTERVAL = 4 };
#define vec_begin_partial(sums) vec_zero()
#define vec_end_partial(sums, partial) vec_add_pairwise(sums, partial)
#define vec_dot4(partial, a, b) vec_barrier(vec_add16(partial, vec_dot2(a, b)))
#endif

#if defined(__GNUC__) || defined(__clang__)
#define prefetch(p) __builtin_prefetch(p)
#elif defined(_M_X64)
#define prefetch(p) _mm_prefetch((const char *)(p), _MM_HINT_T0)
#else
#define prefetch(p)
#endif
