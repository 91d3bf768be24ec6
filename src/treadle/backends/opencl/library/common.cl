// What any device needs. A float16 is held as its bits.

static float from_float16(ushort bits)
{
    any_ushort held = bits;
    return vload_half(0, (const half *)&held);
}

static ushort to_float16(float x)
{
    any_ushort held;
    vstore_half_rte(x, 0, (half *)&held);
    return held;
}

static long float32_to_long(float x)
{
    return fabs(x) < 0x1p31f ? (long)convert_int(x) : f64_to_long(f64_from_float(x));
}

static bool add_fits(long a, long b)
{
    long sum = (long)((ulong)a + (ulong)b);
    return ((a ^ sum) & (b ^ sum)) >= 0;
}

static bool sub_fits(long a, long b)
{
    return ((a ^ (long)((ulong)a - (ulong)b)) & (a ^ b)) >= 0;
}

static bool mul_fits(long a, long b)
{
    return mul_hi(a, b) == (long)((ulong)a * (ulong)b) >> 63;
}

// An item's own long sum, without float64: a total, and what rounding has taken from it.
static ulong add_compensated(ulong state, float term)
{
    float2 pair = as_float2(state);
    float sum = pair.x + term, part = sum - pair.x;
    float lost = pair.y + ((pair.x - (sum - part)) + (term - part)), high = sum + lost;
    return as_ulong(isfinite(high) ? (float2)(high, lost - (high - sum)) : (float2)(sum, 0.0f));
}

static float compensated_sum(ulong state)
{
    return as_float2(state).x + as_float2(state).y;
}

// Adds to the upper float of a pair, and gives what rounding lost. It works by exchanges.
static float add_to_upper(volatile global any_uint *pair, float term, float *size)
{
    float lost = 0.0f;
    while (term != 0.0f) {
        float held = as_float(atomic_xchg(pair, 0u)), sum = held + term, part = sum - held;
        lost += isfinite(sum) ? (held - (sum - part)) + (term - part) : 0.0f;
        *size = fmax(*size, fabs(sum));
        term = as_float(atomic_xchg(pair, as_uint(sum)));
    }
    return lost;
}

// A compensated sum of any number of terms, in 32-bit atomics. The lower float collects the
// errors of the upper, and hands them back before it grows large enough to lose any itself.
static void add_to_pair(volatile global any_uint *pair, float term)
{
    float size = 0.0f, lost = add_to_upper(pair, term, &size);
    while (lost != 0.0f) {
        float low = as_float(atomic_xchg(pair + 1, 0u)) + lost;
        if (fabs(low) > size * 0x1p-20f)
            lost = add_to_upper(pair, low, &size);
        else
            lost = as_float(atomic_xchg(pair + 1, as_uint(low)));
    }
}

// Only the final sum is right: for a moment, one word is ahead of the other.
static void add_with_carry(volatile global any_uint *words, ulong term)
{
    uint low = (uint)term, high = (uint)(term >> 32);
    high += (uint)(atomic_add(words, low) + low < low);
    if (high)
        atomic_add(words + 1, high);
}
