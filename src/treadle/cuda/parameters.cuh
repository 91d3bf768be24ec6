// Put before every source. The symbol of `treadle_probe<N, decltype(treadle_describe(kernel))>`
// spells out one number for each of the kernel's parameters, which parameters.py decodes.
// compilers.py puts a prefix on each word here that is not in its list of foreign ones.
#if __cplusplus >= 201103L || defined(_MSVC_LANG)
namespace treadle_types {

enum kind { k_any, k_struct, k_bool, k_signed, k_unsigned, k_real, k_complex, k_address, k_char };
enum passing { by_value, by_pointer, by_const_pointer, as_view, as_contiguous_view };

// Values are enumerators, since NVRTC would make a device variable of a static member.
template <int Kind, long long Size, int Alignment, int Lanes = 1> struct is {
  enum : long long { value = ((Size * 4096 + Alignment) * 8 + Lanes) * 16 + Kind };
};
template <int Kind, class T, int Lanes = 1> struct of : is<Kind, sizeof(T), alignof(T), Lanes> {};
template <class T> __host__ __device__ T& some();
template <bool> struct when {};
template <> struct when<true> { typedef void type; };
template <class A, class B> struct same { enum { value = false }; };
template <class A> struct same<A, A> { enum { value = true }; };

// Types from headers are known by what can be done with them, since no header can be included.
template <class T, class = void> struct half_or_struct : of<k_struct, T> {};
template <class T>
struct half_or_struct<T, typename when<sizeof(__half_as_short(some<T>())) == sizeof(T)>::type>
    : of<k_real, T> {};
template <class T, class = void> struct classed : half_or_struct<T> {};
#if !defined(imag) && !defined(value_type)
template <class T> struct classed<T, typename when<2 * sizeof(some<T>().imag()) == sizeof(T) &&
    (same<typename T::value_type, float>::value || same<typename T::value_type, double>::value)
    >::type> : of<k_complex, T> {};
#endif

template <class T> struct element;
template <class T, bool = __is_enum(T)> struct complete : classed<T> {};
template <class T> struct complete<T, true> : element<__underlying_type(T)> {};
template <class T, class = void> struct unlisted : is<k_any, 0, 1> {};
template <class T> struct unlisted<T, typename when<sizeof(T) != 0>::type> : complete<T> {};

template <class T> struct element : unlisted<T> {};
template <class T> struct element<T*> : of<k_address, T*> {};
template <class T> struct element<T* __restrict__> : of<k_address, T*> {};
#define TREADLE_TYPE(T, ...) template <> struct element<T> : of<__VA_ARGS__> {};
#define TREADLE_NUMBER(T, KIND) TREADLE_TYPE(T, KIND, T)
#define TREADLE_INTEGER(T) TREADLE_NUMBER(signed T, k_signed) TREADLE_NUMBER(unsigned T, k_unsigned)
#define TREADLE_VECTORS(T, KIND) TREADLE_TYPE(T##2, KIND, T##2, 2) TREADLE_TYPE(T##3, KIND, T##3, 3)
TREADLE_NUMBER(bool, k_bool) TREADLE_NUMBER(char, k_char)
TREADLE_NUMBER(float, k_real) TREADLE_NUMBER(double, k_real)
TREADLE_INTEGER(char) TREADLE_INTEGER(short) TREADLE_INTEGER(int)
TREADLE_INTEGER(long) TREADLE_INTEGER(long long)
TREADLE_VECTORS(float, k_real) TREADLE_VECTORS(double, k_real)
TREADLE_VECTORS(int, k_signed) TREADLE_VECTORS(uint, k_unsigned)
TREADLE_TYPE(float4, k_real, float4, 4)
TREADLE_TYPE(int4, k_signed, int4, 4) TREADLE_TYPE(uint4, k_unsigned, uint4, 4)
#undef TREADLE_TYPE
#undef TREADLE_NUMBER
#undef TREADLE_INTEGER
#undef TREADLE_VECTORS

template <class T> struct bare { typedef T type; };
template <class T> struct bare<T&> : bare<T> {};
template <class T> struct bare<const T> : bare<T> {};
template <class T> struct bare<volatile T> : bare<T> {};
template <class T> struct bare<const volatile T> : bare<T> {};
template <class T> struct innermost : bare<T> {};
template <class T, size_t N> struct innermost<T[N]> : innermost<T> {};

template <class T, int Passing, int Rank = 0> struct passed {
  enum : long long { value = (element<typename innermost<T>::type>::value * 128 + Rank) * 8 + Passing };
};
template <class T, class = void> struct parameter : passed<T, by_value> {};
// CuPy's CArray, which holds a shape and strides.
#if !defined(c_contiguous) && !defined(index_t) && !defined(ndim)
template <class T> struct parameter<T, typename when<T::c_contiguous == T::c_contiguous &&
    sizeof(T) == 16 + 16 * T::ndim && sizeof(typename T::index_t) != 0>::type>
    : passed<decltype(some<T>()[some<typename T::index_t>()]),
             T::c_contiguous ? as_contiguous_view : as_view, T::ndim> {};
#endif
template <class T> struct parameter<T*, void> : passed<T, by_pointer> {};
template <class T> struct parameter<const T*, void> : passed<T, by_const_pointer> {};
template <class T> struct parameter<T* __restrict__, void> : parameter<T*> {};

template <long long...> struct codes {};

}  // namespace treadle_types

template <class... P> __host__ __device__
treadle_types::codes<treadle_types::parameter<P>::value...> treadle_describe(void (*)(P...));
__host__ __device__ void treadle_describe(const volatile void*);
template <int, class> __global__ void treadle_probe() {}
#endif
