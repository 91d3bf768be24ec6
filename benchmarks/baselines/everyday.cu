// The kernels of benchmarks/everyday in plain CUDA C++: the same loops, with a thread for each item.
// Parameters take the arguments of the same names. `n`, `m` and `l` are the range, and `a_1` is
// `a.shape[1]`. Indices are 32-bit, and a short last axis is flattened into the one before it.

#define KERNEL extern "C" __global__ void
#define IN(type) const type* __restrict__
#define OUT(type) type* __restrict__
#define X (blockIdx.x * blockDim.x + threadIdx.x)
#define Y (blockIdx.y * blockDim.y + threadIdx.y)
#define ITEM(i) int i = X; if (i >= n) return
#define PIXEL(i, j) int i = Y, j = X; if (i >= n || j >= m) return
#define INFINITE __int_as_float(0x7f800000)

typedef unsigned char u8;
typedef unsigned long long u64;

// Linear algebra

KERNEL product(OUT(float) c, IN(float) a, IN(float) b, int n, int m, int a_1) {
    PIXEL(i, j);
    float total = 0;
    for (int k = 0; k < a_1; k++) total += a[i * a_1 + k] * b[k * m + j];
    c[i * m + j] = total;
}

KERNEL product_by_rows(OUT(float) c, IN(float) a, IN(float) b, int n, int a_1, int b_1) {
    ITEM(i);
    for (int k = 0; k < a_1; k++)
        for (int j = 0; j < b_1; j++) c[i * b_1 + j] += a[i * a_1 + k] * b[k * b_1 + j];
}

KERNEL product_in_place(OUT(float) c, IN(float) a, IN(float) b, int n, int m, int a_1) {
    PIXEL(i, j);
    for (int k = 0; k < a_1; k++) c[i * m + j] += a[i * a_1 + k] * b[k * m + j];
}

KERNEL distance_matrix(OUT(double) out, IN(double) x, int n, int m, int x_1) {
    PIXEL(i, j);
    double total = 0;
    for (int k = 0; k < x_1; k++) {
        double d = x[i * x_1 + k] - x[j * x_1 + k];
        total += d * d;
    }
    out[i * m + j] = sqrt(total);
}

KERNEL matrix_vector(OUT(float) y, IN(float) a, IN(float) x, int n, int a_1) {
    ITEM(i);
    float total = 0;
    for (int j = 0; j < a_1; j++) total += a[i * a_1 + j] * x[j];
    y[i] = total;
}

KERNEL matrix_vector_fastmath(OUT(float) y, IN(float) a, IN(float) x, int n, int a_1) {
    ITEM(i);
    float total = 0;
    for (int j = 0; j < a_1; j++) total += a[i * a_1 + j] * x[j];
    y[i] = total;
}

KERNEL transposed_vector(OUT(float) y, IN(float) a, IN(float) x, int n, int a_0) {
    ITEM(j);
    float total = 0;
    for (int i = 0; i < a_0; i++) total += a[i * n + j] * x[i];
    y[j] = total;
}

KERNEL transpose(OUT(float) out, IN(float) a, int n, int m) {
    PIXEL(i, j);
    out[i * m + j] = a[j * n + i];
}

KERNEL batched_product(OUT(float) c, IN(float) a, IN(float) b, int n) {
    int t = X, item = t / 16, i = t / 4 % 4, j = t % 4;
    if (item >= n) return;
    float total = 0;
    for (int k = 0; k < 4; k++) total += a[item * 16 + i * 4 + k] * b[item * 16 + k * 4 + j];
    c[t] = total;
}

KERNEL batched_cholesky(OUT(double) low, IN(double) a, int n, int a_1) {
    ITEM(item);
    low += item * a_1 * a_1, a += item * a_1 * a_1;
    for (int i = 0; i < a_1; i++)
        for (int j = 0; j <= i; j++) {
            double total = a[i * a_1 + j];
            for (int k = 0; k < j; k++) total -= low[i * a_1 + k] * low[j * a_1 + k];
            low[i * a_1 + j] = i == j ? sqrt(total) : total / low[j * a_1 + j];
        }
}

KERNEL batched_thomas(OUT(double) x, OUT(double) work, IN(double) a, IN(double) b, IN(double) c,
                      IN(double) d, int n, int x_1) {
    ITEM(item);
    int first = item * x_1, end = first + x_1;
    work[first] = c[first] / b[first], x[first] = d[first] / b[first];
    for (int i = first + 1; i < end; i++) {
        double pivot = b[i] - a[i] * work[i - 1];
        work[i] = c[i] / pivot;
        x[i] = (d[i] - a[i] * x[i - 1]) / pivot;
    }
    for (int i = end - 2; i >= first; i--) x[i] -= work[i] * x[i + 1];
}

KERNEL shortest_paths(OUT(int) out, IN(int) d, int k, int n, int m) {
    PIXEL(i, j);
    out[i * m + j] = min(d[i * m + j], d[i * m + k] + d[k * m + j]);
}

KERNEL nearest_centre(OUT(int) labels, IN(float) x, IN(float) centres, int n, int x_1,
                      int centres_0) {
    ITEM(i);
    int best = 0;
    float least = INFINITE;
    for (int c = 0; c < centres_0; c++) {
        float total = 0;
        for (int k = 0; k < x_1; k++) {
            float d = x[i * x_1 + k] - centres[c * x_1 + k];
            total += d * d;
        }
        if (total < least) best = c, least = total;
    }
    labels[i] = best;
}

// Images

__device__ int clamped(int i, int n) { return min(max(i, 0), n - 1); }

KERNEL convolve(OUT(float) out, IN(float) x, IN(float) weights, int n, int m, int x_1) {
    PIXEL(i, j);
    float total = 0;
    for (int p = 0; p < 5; p++)
        for (int q = 0; q < 5; q++) total += x[(i + p) * x_1 + j + q] * weights[p * 5 + q];
    out[i * m + j] = total;
}

KERNEL box_blur(OUT(float) out, IN(float) x, int radius, int n, int m) {
    PIXEL(i, j);
    float total = 0;
    int count = 0;
    for (int p = i - radius; p <= i + radius; p++)
        for (int q = j - radius; q <= j + radius; q++)
            if (0 <= p && p < n && 0 <= q && q < m) total += x[p * m + q], count++;
    out[i * m + j] = total / count;
}

KERNEL rgb_blur(OUT(float) out, IN(float) x, int n, int m) {
    int i = Y, j = X / 3, c = X % 3;
    if (i >= n || j >= m) return;
    float total = 0;
    for (int p = -1; p < 2; p++)
        for (int q = -1; q < 2; q++) total += x[(clamped(i + p, n) * m + clamped(j + q, m)) * 3 + c];
    out[(i * m + j) * 3 + c] = total / 9;
}

KERNEL greyscale(OUT(u8) out, IN(u8) x, int n, int m) {
    PIXEL(i, j);
    x += (i * m + j) * 3;
    out[i * m + j] = (77 * x[0] + 150 * x[1] + 29 * x[2]) >> 8;
}

KERNEL darken(OUT(u8) out, IN(u8) x, int n, int m) {
    int i = Y, t = X;
    if (i < n && t < 3 * m) out[i * m * 3 + t] = x[i * m * 3 + t] / 2;
}

KERNEL sobel(OUT(float) out, IN(float) x, int n, int m) {
    PIXEL(i, j);
    const float *up = x + max(i - 1, 0) * m, *here = x + i * m, *down = x + min(i + 1, n - 1) * m;
    int left = max(j - 1, 0), right = min(j + 1, m - 1);
    float across = up[right] - up[left] + 2 * (here[right] - here[left]);
    float along = down[left] - up[left] + 2 * (down[j] - up[j]);
    across += down[right] - down[left];
    along += down[right] - up[right];
    out[i * m + j] = sqrtf(across * across + along * along);
}

KERNEL median_filter(OUT(float) out, IN(float) x, int n, int m, int x_1) {
    PIXEL(i, j);
    float window[9];
    for (int p = 0; p < 3; p++)
        for (int q = 0; q < 3; q++) {
            float value = x[(i + p) * x_1 + j + q];
            int k = 3 * p + q;
            for (; k > 0 && window[k - 1] > value; k--) window[k] = window[k - 1];
            window[k] = value;
        }
    out[(i + 1) * x_1 + j + 1] = window[4];
}

KERNEL bilateral(OUT(float) out, IN(float) x, int n, int m) {
    PIXEL(i, j);
    float total = 0, weights = 0;
    for (int p = max(i - 2, 0); p < min(i + 3, n); p++)
        for (int q = max(j - 2, 0); q < min(j + 3, m); q++) {
            float d = x[p * m + q] - x[i * m + j];
            float weight = expf(-(float)((p - i) * (p - i) + (q - j) * (q - j)) / 8 - d * d);
            total += weight * x[p * m + q];
            weights += weight;
        }
    out[i * m + j] = total / weights;
}

KERNEL max_pool(OUT(float) out, IN(float) x, int n, int m, int x_1) {
    PIXEL(i, j);
    x += 2 * i * x_1 + 2 * j;
    out[i * m + j] = fmaxf(fmaxf(fmaxf(x[0], x[1]), x[x_1]), x[x_1 + 1]);
}

KERNEL periodic_diffusion(OUT(double) out, IN(double) u, int n, int m) {
    PIXEL(i, j);
    double around = u[(i + 1) % n * m + j] + u[(i + n - 1) % n * m + j] + u[i * m + (j + 1) % m]
                  + u[i * m + (j + m - 1) % m];
    out[i * m + j] = u[i * m + j] + 0.1 * (around - 4 * u[i * m + j]);
}

KERNEL heat_3d(OUT(float) out, IN(float) u, int n) {
    int i = blockIdx.z, j = Y, k = X, at = (i * n + j) * n + k;
    if (0 < i && i < n - 1 && 0 < j && j < n - 1 && 0 < k && k < n - 1) {
        float around = u[at - n * n] + u[at + n * n] + u[at - n] + u[at + n];
        out[at] = (around + u[at - 1] + u[at + 1]) / 6;
    }
}

KERNEL life(OUT(u8) out, IN(u8) cells, int n, int m) {
    PIXEL(i, j);
    int count = 0;
    for (int p = -1; p < 2; p++)
        for (int q = -1; q < 2; q++)
            if (p != 0 || q != 0) count += cells[(i + p + n) % n * m + (j + q + m) % m];
    out[i * m + j] = count == 3 || (count == 2 && cells[i * m + j] == 1);
}

// Rows and signals

KERNEL softmax(OUT(float) out, IN(float) x, int n, int x_1) {
    ITEM(i);
    out += i * x_1, x += i * x_1;
    float top = x[0], total = 0;
    for (int j = 0; j < x_1; j++) top = fmaxf(top, x[j]);
    for (int j = 0; j < x_1; j++) total += out[j] = expf(x[j] - top);
    for (int j = 0; j < x_1; j++) out[j] /= total;
}

KERNEL standardise(OUT(float) out, IN(float) x, int n, int x_1) {
    ITEM(i);
    out += i * x_1, x += i * x_1;
    float mean = 0, spread = 0;
    for (int j = 0; j < x_1; j++) mean += x[j];
    mean /= x_1;
    for (int j = 0; j < x_1; j++) spread += (x[j] - mean) * (x[j] - mean);
    float scale = 1 / sqrtf(spread / x_1);
    for (int j = 0; j < x_1; j++) out[j] = (x[j] - mean) * scale;
}

KERNEL running_sum(OUT(double) out, IN(double) x, int n, int x_1) {
    ITEM(i);
    double total = 0;
    for (int j = 0; j < x_1; j++) out[i * x_1 + j] = total += x[i * x_1 + j];
}

KERNEL scale_rows(OUT(float) out, IN(float) x, int n, int x_1) {
    ITEM(i);
    for (int j = 0; j < x_1; j++) out[i * x_1 + j] = 2 * x[i * x_1 + j] + x[i * x_1];
}

KERNEL row_argmax(OUT(long long) out, IN(float) x, int n, int x_1) {
    ITEM(i);
    int best = 0;
    for (int j = 1; j < x_1; j++)
        if (x[i * x_1 + j] > x[i * x_1 + best]) best = j;
    out[i] = best;
}

KERNEL count_bright(OUT(long long) out, IN(u8) x, int n, int x_1) {
    ITEM(i);
    int count = 0;
    for (int j = 0; j < x_1; j++)
        if (x[i * x_1 + j] > 128) count++;
    out[i] = count;
}

KERNEL welford(OUT(double) out, IN(double) x, int n, int x_1) {
    ITEM(i);
    double mean = 0, squares = 0;
    for (int j = 0; j < x_1; j++) {
        double delta = x[i * x_1 + j] - mean;
        mean += delta / (j + 1);
        squares += delta * (x[i * x_1 + j] - mean);
    }
    out[2 * i] = mean, out[2 * i + 1] = squares;
}

KERNEL row_histogram(OUT(int) counts, IN(float) x, int n, int x_1) {
    ITEM(i);
    for (int j = 0; j < x_1; j++) counts[i * 16 + min((int)(x[i * x_1 + j] * 16), 15)]++;
}

KERNEL fir_filter(OUT(float) out, IN(float) x, IN(float) taps, int n, int taps_0) {
    ITEM(i);
    float total = 0;
    for (int k = 0; k < taps_0; k++) total += taps[k] * x[i + k];
    out[i] = total;
}

KERNEL rolling_maximum(OUT(double) out, IN(double) x, int window, int n) {
    ITEM(i);
    double top = x[i];
    for (int k = max(i - window + 1, 0); k < i; k++) top = fmax(top, x[k]);
    out[i] = top;
}

KERNEL one_recurrence(OUT(double) out, IN(double) x, int n, int x_1) {
    ITEM(i);
    double level = 0;
    for (int t = 0; t < x_1; t++) out[i * x_1 + t] = level = 0.9 * level + 0.1 * x[i * x_1 + t];
}

// Dynamic programming, searching, sorting and hashing

KERNEL edit_distance(OUT(int) out, IN(u8) a, IN(u8) b, int n, int a_1, int b_1) {
    ITEM(item);
    int row[65];
    for (int j = 0; j <= b_1; j++) row[j] = j;
    for (int i = 0; i < a_1; i++) {
        int corner = row[0];
        row[0] = i + 1;
        for (int j = 0; j < b_1; j++) {
            int changed = corner + (a[item * a_1 + i] != b[item * b_1 + j]);
            corner = row[j + 1];
            row[j + 1] = min(min(changed, corner + 1), row[j] + 1);
        }
    }
    out[item] = row[b_1];
}

KERNEL time_warp(OUT(float) out, IN(float) series, IN(float) query, int n) {
    ITEM(item);
    float row[65];
    for (int j = 0; j < 65; j++) row[j] = INFINITE;
    for (int i = 0; i < 64; i++) {
        float corner = i == 0 ? 0 : INFINITE;
        for (int j = 0; j < 64; j++) {
            float best = fminf(fminf(corner, row[j]), row[j + 1]);
            corner = row[j + 1];
            row[j + 1] = best + fabsf(series[item * 64 + i] - query[j]);
        }
    }
    out[item] = row[64];
}

KERNEL knapsack(OUT(int) best, IN(int) weights, IN(int) values, int n, int best_1, int weights_1) {
    ITEM(item);
    best += item * best_1;
    for (int k = item * weights_1; k < (item + 1) * weights_1; k++)
        for (int room = best_1 - 1; room >= weights[k]; room--)
            best[room] = max(best[room], best[room - weights[k]] + values[k]);
}

KERNEL binary_search(OUT(long long) out, IN(float) table, IN(float) keys, int n, int table_0) {
    ITEM(i);
    int low = 0, high = table_0;
    while (low < high) {
        int middle = (low + high) / 2;
        if (table[middle] < keys[i]) low = middle + 1;
        else high = middle;
    }
    out[i] = low;
}

KERNEL find_pattern(OUT(bool) found, IN(u8) letters, IN(u8) pattern, int n, int pattern_0) {
    ITEM(i);
    bool same = true;
    for (int k = 0; k < pattern_0; k++)
        if (letters[i + k] != pattern[k]) {
            same = false;
            break;
        }
    found[i] = same;
}

KERNEL insertion_sort(OUT(float) out, IN(float) x, int n, int x_1) {
    ITEM(i);
    out += i * x_1;
    for (int j = 0; j < x_1; j++) {
        float value = x[i * x_1 + j];
        int k = j;
        for (; k > 0 && out[k - 1] > value; k--) out[k] = out[k - 1];
        out[k] = value;
    }
}

KERNEL rank_sort(OUT(int) ranks, IN(float) x, int n) {
    ITEM(i);
    int rank = 0;
    for (int j = 0; j < n; j++)
        if (x[j] < x[i] || (x[j] == x[i] && j < i)) rank++;
    ranks[i] = rank;
}

KERNEL fnv_hash(OUT(unsigned) out, IN(u8) data, int n, int data_1) {
    ITEM(i);
    unsigned h = 2166136261u;
    for (int j = 0; j < data_1; j++) h = (h ^ data[i * data_1 + j]) * 16777619u;
    out[i] = h;
}

KERNEL mix_bits(OUT(u64) out, IN(u64) keys, int n) {
    ITEM(i);
    u64 z = keys[i] + 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    out[i] = z ^ (z >> 31);
}

KERNEL hash_lookup(OUT(long long) out, IN(long long) slots, IN(long long) keys, int n, int slots_0) {
    ITEM(i);
    int slot = keys[i] * 40503 % slots_0;
    while (slots[slot] != -1 && slots[slot] != keys[i]) slot = (slot + 1) % slots_0;
    out[i] = slots[slot] == keys[i] ? slot : -1;
}

KERNEL common_divisor(OUT(long long) out, IN(long long) x, IN(long long) y, int n) {
    ITEM(i);
    long long a = x[i], b = y[i];
    while (b) {
        long long rest = a % b;
        a = b, b = rest;
    }
    out[i] = a;
}

// Particles, lattices, trees and Monte Carlo

KERNEL drift(OUT(double) x, IN(double) v, double dt, int n) {
    int t = X;
    if (t < 3 * n) x[t] += dt * v[t];
}

KERNEL bounce(OUT(float) x, OUT(float) v, float dt, int n) {
    ITEM(i);
    for (int k = 3 * i; k < 3 * i + 3; k++) {
        x[k] += dt * v[k];
        if (x[k] < 0 || x[k] > 1) v[k] = -v[k];
    }
}

KERNEL pair_forces(OUT(double) force, IN(double) x, int n) {
    ITEM(i);
    double fx = 0, fy = 0, fz = 0;
    for (int j = 0; j < n; j++)
        if (j != i) {
            double dx = x[3 * i] - x[3 * j], dy = x[3 * i + 1] - x[3 * j + 1];
            double dz = x[3 * i + 2] - x[3 * j + 2], r2 = dx * dx + dy * dy + dz * dz + 0.01;
            double strength = 1 / (r2 * sqrt(r2));
            fx += strength * dx, fy += strength * dy, fz += strength * dz;
        }
    force[3 * i] = fx, force[3 * i + 1] = fy, force[3 * i + 2] = fz;
}

KERNEL cell_list(OUT(float) density, IN(float) x, IN(int) order, IN(int) starts, int side, int n) {
    ITEM(i);
    int row = x[2 * i] * side, column = x[2 * i + 1] * side;
    float total = 0, reach = 1.0 / (side * side);
    for (int p = max(row - 1, 0); p < min(row + 2, side); p++)
        for (int q = max(column - 1, 0); q < min(column + 2, side); q++)
            for (int k = starts[p * side + q]; k < starts[p * side + q + 1]; k++) {
                int j = order[k];
                float dx = x[2 * i] - x[2 * j], dy = x[2 * i + 1] - x[2 * j + 1];
                float r2 = dx * dx + dy * dy;
                if (r2 < reach) total += reach - r2;
            }
    density[i] = total;
}

KERNEL lattice_boltzmann(OUT(double) new_, IN(double) f, int n, int m) {
    const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    PIXEL(i, j);
    double rho = 0, ux = 0, uy = 0;
    for (int q = 0; q < 9; q++) {
        double here = f[(q * n + i) * m + j];
        rho += here, ux += cx[q] * here, uy += cy[q] * here;
    }
    ux /= rho, uy /= rho;
    for (int q = 0; q < 9; q++) {
        double weight = q == 0 ? 4. / 9 : q < 5 ? 1. / 9 : 1. / 36, here = f[(q * n + i) * m + j];
        double cu = cx[q] * ux + cy[q] * uy;
        double rest = weight * rho * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * (ux * ux + uy * uy));
        new_[(q * n + (i + cx[q] + n) % n) * m + (j + cy[q] + m) % m] = here + 1.7 * (rest - here);
    }
}

KERNEL ising(OUT(signed char) new_, IN(signed char) s, IN(float) chance, int n, int m) {
    PIXEL(i, j);
    int field = s[(i + n - 1) % n * n + j] + s[(i + 1) % n * n + j] + s[i * n + (j + n - 1) % n]
              + s[i * n + (j + 1) % n];
    bool flips = (i + j) % 2 == 0 && chance[i * n + j] < expf(-0.8f * (s[i * n + j] * field));
    new_[i * n + j] = flips ? -s[i * n + j] : s[i * n + j];
}

KERNEL decision_trees(OUT(float) out, IN(float) x, IN(int) left, IN(int) feature,
                      IN(float) threshold, int n, int x_1, int left_0, int left_1) {
    ITEM(i);
    float total = 0;
    for (int tree = 0; tree < left_0; tree++) {
        int root = tree * left_1, node = 0;
        while (left[root + node] >= 0) {
            bool below = x[i * x_1 + feature[root + node]] < threshold[root + node];
            node = below ? left[root + node] : left[root + node] + 1;
        }
        total += threshold[root + node];
    }
    out[i] = total;
}

KERNEL tree_traversal(OUT(int) hits, IN(float) x, IN(float) low, IN(float) high, int n, int low_0) {
    ITEM(i);
    int stack[32], depth = 1, count = 0;
    stack[0] = 0;
    while (depth) {
        int node = stack[--depth];
        if (low[2 * node] <= x[2 * i] && x[2 * i] <= high[2 * node]
            && low[2 * node + 1] <= x[2 * i + 1] && x[2 * i + 1] <= high[2 * node + 1]) {
            if (node >= low_0 / 2) count++;
            else stack[depth] = 2 * node + 1, stack[depth + 1] = 2 * node + 2, depth += 2;
        }
    }
    hits[i] = count;
}

__device__ unsigned advance(unsigned state) { return state * 1664525u + 1013904223u; }

KERNEL darts(OUT(int) hits, IN(int) seeds, int throws, int n) {
    ITEM(i);
    unsigned state = seeds[i];
    int count = 0;
    for (int k = 0; k < throws; k++) {
        float x = ((state = advance(state)) >> 8) / 16777216.f;
        float y = ((state = advance(state)) >> 8) / 16777216.f;
        if (x * x + y * y < 1) count++;
    }
    hits[i] = count;
}

KERNEL photon_depth(OUT(double) depths, IN(int) seeds, int n) {
    ITEM(i);
    unsigned state = seeds[i];
    double depth = 0, weight = 1;
    while (weight > 0.01 && depth >= 0) {
        double step = -log(((state = advance(state)) + 1.0) / 4294967296.0);
        depth += step * ((state = advance(state)) / 2147483648.0 - 0.7);
        weight *= 0.9;
    }
    depths[i] = depth;
}
