// IEEE 754 binary64 in integers, rounded to the nearest with ties to even. A number is its bits.

static ulong f64_abs(ulong x) { return x & 0x7fffffffffffffffUL; }

static ulong f64_sign(ulong x) { return x & 0x8000000000000000UL; }

static ulong f64_neg(ulong x) { return x ^ 0x8000000000000000UL; }

static ulong f64_copysign(ulong x, ulong y) { return f64_abs(x) | f64_sign(y); }

static ulong f64_infinity(ulong sign) { return sign | 0x7ff0000000000000UL; }

static ulong f64_nan(void) { return 0x7ff8000000000000UL; }

static bool f64_finite(ulong x) { return f64_abs(x) < f64_infinity(0); }

static bool f64_is_nan(ulong x) { return f64_abs(x) > f64_infinity(0); }

static bool f64_ordered(ulong a, ulong b) { return !f64_is_nan(a) && !f64_is_nan(b); }

// An integer that sorts as the number does.
static long f64_rank(ulong x) { return f64_sign(x) ? -(long)f64_abs(x) : (long)x; }

static bool f64_lt(ulong a, ulong b) { return f64_ordered(a, b) && f64_rank(a) < f64_rank(b); }

static bool f64_le(ulong a, ulong b) { return f64_ordered(a, b) && f64_rank(a) <= f64_rank(b); }

static bool f64_eq(ulong a, ulong b) { return !f64_is_nan(a) && f64_rank(a) == f64_rank(b); }

static bool f64_ne(ulong a, ulong b) { return !f64_eq(a, b); }

// A shift to the right whose lowest bit is sticky: it says whether anything was lost.
static ulong f64_shifted(ulong m, int count)
{
    count = min(count, 63);
    return m >> count | (ulong)((m & ((1UL << count) - 1)) != 0);
}

// A finite number other than zero is the result, whose leading bit is bit 52, times 2 ** exponent.
static ulong f64_unpack(ulong x, int *exponent)
{
    int biased = (int)(f64_abs(x) >> 52);
    ulong m = (x & 0xfffffffffffffUL) | (ulong)(biased != 0) << 52;
    int count = (int)clz(m) - 11;
    *exponent = max(biased, 1) - 1075 - count;
    return m << count;
}

// Rounds m * 2 ** exponent, where 0 < m < 2 ** 63, to a format with so many bits of fraction.
static ulong f64_rounded(ulong m, int exponent, int fraction, int bias)
{
    int count = (int)clz(m) - 1, biased = exponent - count + 62 + bias, spare = 62 - fraction;
    if (biased > 2 * bias)
        return (ulong)(2 * bias + 1) << fraction;
    m <<= count;
    if (biased < 1)
        m = f64_shifted(m, 1 - biased);
    m = (m + ((1UL << (spare - 1)) - 1) + (m >> spare & 1)) >> spare;
    return ((ulong)(max(biased, 1) - 1) << fraction) + m;
}

static ulong f64_pack(ulong sign, ulong m, int exponent)
{
    return sign | f64_rounded(m, exponent, 52, 1023);
}

static __attribute__((noinline)) ulong f64_add(ulong x, ulong y)
{
    bool in_order = f64_abs(x) >= f64_abs(y), opposed = f64_sign(x ^ y) != 0;
    ulong a = in_order ? x : y, b = in_order ? y : x;
    if (!f64_finite(a))
        return f64_is_nan(a) || a == f64_neg(b) ? f64_nan() : a;
    if (a == f64_neg(b))
        return 0;
    if (!f64_abs(b))
        return a;
    int ea, eb;
    ulong ma = f64_unpack(a, &ea) << 9, mb = f64_unpack(b, &eb) << 9;
    mb = f64_shifted(mb, ea - eb);
    return f64_pack(f64_sign(a), opposed ? ma - mb : ma + mb, ea - 9);
}

static ulong f64_sub(ulong a, ulong b) { return f64_add(a, f64_neg(b)); }

static __attribute__((noinline)) ulong f64_mul(ulong a, ulong b)
{
    ulong sign = f64_sign(a ^ b);
    bool has_zero = !f64_abs(a) || !f64_abs(b);
    if (!f64_finite(a) || !f64_finite(b))
        return has_zero || !f64_ordered(a, b) ? f64_nan() : f64_infinity(sign);
    if (has_zero)
        return sign;
    int ea, eb;
    ulong ma = f64_unpack(a, &ea) << 10, mb = f64_unpack(b, &eb) << 11;
    return f64_pack(sign, mul_hi(ma, mb) | (ulong)(ma * mb != 0), ea + eb + 43);
}

// As f64_shifted, for 128 bits. The upper half is x.
static ulong2 f64_wide_shifted(ulong2 m, int count)
{
    if (count >= 64)
        return (ulong2)(0UL, f64_shifted(m.x, count - 64) | (ulong)(m.y != 0));
    return count ? (ulong2)(m.x >> count, m.x << (64 - count) | f64_shifted(m.y, count)) : m;
}

static __attribute__((noinline)) ulong f64_fma(ulong a, ulong b, ulong c)
{
    if (!f64_finite(a) || !f64_finite(b) || !f64_abs(a) || !f64_abs(b))
        return f64_add(f64_mul(a, b), c);
    if (!f64_finite(c))
        return c;
    if (!f64_abs(c))
        return f64_mul(a, b);
    int ea, eb, ec;
    ulong ma = f64_unpack(a, &ea) << 10, mb = f64_unpack(b, &eb) << 10;
    ulong2 p = (ulong2)(mul_hi(ma, mb), ma * mb), q = (ulong2)(f64_unpack(c, &ec) << 9, 0UL);
    int exponent = max(ea + eb - 20, ec - 73);
    p = f64_wide_shifted(p, exponent - (ea + eb - 20));
    q = f64_wide_shifted(q, exponent - (ec - 73));
    bool in_order = p.x > q.x || (p.x == q.x && p.y >= q.y);
    ulong2 large = in_order ? p : q, small = in_order ? q : p, m;
    if (f64_sign(a ^ b ^ c))
        m = (ulong2)(large.x - small.x - (ulong)(large.y < small.y), large.y - small.y);
    else
        m = (ulong2)(p.x + q.x + (ulong)(p.y + q.y < p.y), p.y + q.y);
    if (!(m.x | m.y))
        return 0;
    int count = 65 - (int)clz(m.x);
    count = m.x ? count : (int)(m.y >> 63);
    return f64_pack(f64_sign(in_order ? a ^ b : c), f64_wide_shifted(m, count).y, exponent + count);
}

// Long division. A float guesses 19 bits at a time, and the exact remainder puts that right.
static __attribute__((noinline)) ulong f64_divide(ulong a, ulong b)
{
    ulong sign = f64_sign(a ^ b);
    if (!f64_finite(a) || !f64_abs(b))
        return f64_is_nan(a) || !f64_finite(b) || !f64_abs(a) ? f64_nan() : f64_infinity(sign);
    if (!f64_finite(b) || !f64_abs(a))
        return f64_is_nan(b) ? f64_nan() : sign;
    int ea, eb;
    long rest = (long)f64_unpack(a, &ea), divisor = (long)f64_unpack(b, &eb), quotient = 0;
    float inverse = 0x1p19f / (float)(int)(divisor >> 26);
    for (int step = 0; step < 3; step++) {
        long digit = (long)convert_int((float)(int)(rest >> 26) * inverse);
        rest = (long)(((ulong)rest << 19) - (ulong)digit * (ulong)divisor);
        quotient = quotient * 0x80000 + digit;
    }
    for (; rest < 0; rest += divisor)
        quotient--;
    for (; rest >= divisor; rest -= divisor)
        quotient++;
    return f64_pack(sign, (ulong)quotient | (ulong)(rest != 0), ea - eb - 57);
}

// Newton's method, likewise.
static __attribute__((noinline)) ulong f64_sqrt(ulong x)
{
    if (!f64_abs(x) || x >= f64_infinity(0))
        return f64_abs(x) && x != f64_infinity(0) ? f64_nan() : x;
    int exponent;
    ulong m = f64_unpack(x, &exponent);
    m <<= exponent & 1;
    long root = (long)convert_int(sqrt(convert_float(m))), rest = (long)m - root * root;
    for (int step = 0; step < 2; step++) {
        long digit = (long)convert_int(convert_float(rest) * 0x1p13f / convert_float(root));
        root <<= 14;
        rest = (long)(((ulong)rest << 28) - (ulong)digit * (ulong)(2 * root + digit));
        root += digit;
    }
    for (; rest < 0; root--)
        rest += 2 * root - 1;
    for (; rest > 2 * root; root++)
        rest -= 2 * root + 1;
    return f64_pack(0, (ulong)root << 1 | (ulong)(rest != 0), (exponent >> 1) - 29);
}

static ulong f64_trunc(ulong x)
{
    int exponent = (int)(f64_abs(x) >> 52) - 1023;
    return exponent < 0 ? f64_sign(x) : x & ~(0xfffffffffffffUL >> min(exponent, 52));
}

static ulong f64_floor(ulong x)
{
    ulong whole = f64_trunc(x);
    return f64_sign(x) && whole != x ? f64_add(whole, 0xbff0000000000000UL) : whole;
}

static ulong f64_ceil(ulong x) { return f64_neg(f64_floor(f64_neg(x))); }

// From 2 ** 52 on, all numbers are whole.
static ulong f64_rint(ulong x)
{
    ulong large = 0x4330000000000000UL;
    return f64_abs(x) < large ? f64_copysign(f64_sub(f64_add(f64_abs(x), large), large), x) : x;
}

static __attribute__((noinline)) ulong f64_from_ulong(ulong n)
{
    int count = (int)(n >> 63);
    return n ? f64_pack(0, f64_shifted(n, count), count) : 0;
}

static ulong f64_from_long(long n) { return f64_sign((ulong)n) | f64_from_ulong(abs(n)); }

// It truncates, and then wraps.
static long f64_to_long(ulong x)
{
    int exponent = (int)(f64_abs(x) >> 52) - 1075;
    ulong m = (x & 0xfffffffffffffUL) | 1UL << 52;
    m = exponent < 0 ? m >> min(-exponent, 63) : exponent < 64 ? m << exponent : 0;
    return (long)(f64_sign(x) ? 0 - m : m);
}

static ulong f64_from_float(float x)
{
    uint bits = as_uint(x), size = bits & 0x7fffffffu;
    ulong sign = (ulong)(bits >> 31) << 63;
    if (size < 0x800000u)
        return size ? f64_pack(sign, (ulong)size, -149) : sign;
    return sign | (((ulong)size << 29) + ((size < 0x7f800000u ? 896UL : 1792UL) << 52));
}

// The bits, without the sign, in a narrower format.
static __attribute__((noinline)) uint f64_narrowed(ulong x, int fraction, int bias)
{
    if (!f64_abs(x) || f64_is_nan(x))
        return f64_abs(x) ? (uint)(4 * bias + 3) << (fraction - 1) : 0u;
    int exponent;
    ulong m = f64_unpack(x, &exponent);
    return (uint)f64_rounded(m, exponent, fraction, bias);
}

static float f64_to_float(ulong x)
{
    return as_float((uint)(f64_sign(x) >> 32) | f64_narrowed(x, 23, 127));
}

static ushort f64_to_float16(ulong x)
{
    return (ushort)((uint)(f64_sign(x) >> 48) | f64_narrowed(x, 10, 15));
}

static __attribute__((noinline)) ulong f64_fmod(ulong a, ulong b)
{
    if (!f64_finite(a) || f64_is_nan(b) || !f64_abs(b))
        return f64_nan();
    if (f64_abs(a) < f64_abs(b))
        return a;
    int ea, eb;
    ulong rest = f64_unpack(a, &ea), divisor = f64_unpack(b, &eb);
    do {
        int count = min(ea - eb, 11);
        rest = (rest << count) % divisor;
        ea -= count;
    } while (ea > eb);
    return rest ? f64_pack(f64_sign(a), rest, eb) : f64_sign(a);
}

// Each of these subtractions is exact where its result is used.
static ulong f64_remainder(ulong a, ulong b)
{
    ulong size = f64_abs(b), rest = f64_fmod(f64_abs(a), f64_add(size, size));
    bool is_odd = f64_le(size, rest);
    rest = is_odd ? f64_sub(rest, size) : rest;
    ulong twice = f64_add(rest, rest);
    if (f64_finite(size) && (f64_lt(size, twice) || (is_odd && twice == size)))
        rest = f64_sub(rest, size);
    return rest ^ f64_sign(a);
}

static ulong f64_nextafter(ulong x, ulong y)
{
    if (!f64_ordered(x, y) || f64_eq(x, y))
        return f64_is_nan(x) ? x : y;
    if (!f64_abs(x))
        return f64_sign(y) | 1;
    return f64_lt(x, y) == (f64_sign(x) == 0) ? x + 1 : x - 1;
}

// OpenCL lets a device round these two badly, unless it offers an option against that.
static float divide_float32(float a, float b)
{
#ifdef ROUNDS_DIVISION
    return a / b;
#else
    return f64_to_float(f64_divide(f64_from_float(a), f64_from_float(b)));
#endif
}

static float sqrt_float32(float x)
{
#ifdef ROUNDS_DIVISION
    return sqrt(x);
#else
    return f64_to_float(f64_sqrt(f64_from_float(x)));
#endif
}
