// The gate of quantum.py as a C++ template. Each thread updates one set of amplitudes.

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
  typedef Real value_type;
  Real x, y;
  __device__ Real real() const { return x; }
  __device__ Real imag() const { return y; }
  __device__ Complex operator+(Complex b) const { return {x + b.x, y + b.y}; }
  __device__ Complex operator*(Complex b) const { return {x * b.x - y * b.y, x * b.y + y * b.x}; }
};

template <class T, int Size> struct Values { T at[Size]; };

template <class Amplitude, int Targets, int Controls>
__global__ void apply_gate(Amplitude* state, long long count,
                           Values<Amplitude, 1 << 2 * Targets> matrix,
                           Values<long long, Targets + Controls> gaps,
                           Values<long long, 1 << Targets> offsets) {
  constexpr int size = 1 << Targets;
  long long base = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (base >= count) return;
#pragma unroll
  for (int i = 0; i < Targets + Controls; i++) base += base & -gaps.at[i];
  Amplitude old[size];
#pragma unroll
  for (int i = 0; i < size; i++) old[i] = state[base + offsets.at[i]];
#pragma unroll
  for (int row = 0; row < size; row++) {
    Amplitude total = matrix.at[row * size] * old[0];
#pragma unroll
    for (int i = 1; i < size; i++) total = total + matrix.at[row * size + i] * old[i];
    state[base + offsets.at[row]] = total;
  }
}
