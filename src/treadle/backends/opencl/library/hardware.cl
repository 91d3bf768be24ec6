// For a device that has float64. It has enough bits that rounding these twice does no harm.

static float divide_float32(float a, float b)
{
#ifdef ROUNDS_DIVISION
    return a / b;
#else
    return (float)((double)a / (double)b);
#endif
}

static float sqrt_float32(float x)
{
#ifdef ROUNDS_DIVISION
    return sqrt(x);
#else
    return (float)sqrt((double)x);
#endif
}

static long float64_to_long(double x)
{
    return fabs(x) < 0x1p31 ? (long)convert_int(x) : f64_to_long(as_ulong(x));
}
