"""Programs as scientists write them in NumPy. `CASES` gives each one's arguments, for a size."""

import numpy as np

CASES = {}


def given(*shapes):
    """Each is a number, or a function of the size that gives an array or its shape."""

    def arguments(n):
        rng = np.random.default_rng(n)
        found = [shape(n) if callable(shape) else shape for shape in shapes]
        return [rng.random(each) if isinstance(each, tuple) else each for each in found]

    return lambda function: CASES.setdefault(function.__name__, (function, arguments))[0]


def line(n):
    return (n,)


def long(n):
    return (n * n,)


def square(n):
    return (n, n)


def points(n):
    return (n, 3)


def definite(n):
    a = np.random.default_rng(0).random((n, n))
    return a @ a.T + n * np.eye(n)


@given(square, line, line)
def both_products(a, p, r):
    return (a @ p) @ a, r @ a, a @ p


@given(definite)
def cholesky_by_rows(a):
    a[0, 0] = np.sqrt(a[0, 0])
    for i in range(1, a.shape[0]):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] -= np.dot(a[i, :i], a[i, :i])
        a[i, i] = np.sqrt(a[i, i])


@given(
    lambda n: np.stack([definite(n // 4), np.eye(n // 4)]) + 0j, lambda n: np.exp(1j * np.arange(9))
)
def contour_sum(terms, nodes):
    size = terms.shape[1]
    first, second = np.zeros((size, size), dtype=np.complex128), np.zeros((size, size), complex)
    for z in nodes:
        matrix = np.zeros((size, size), dtype=np.complex128)
        for n in range(len(terms)):
            matrix += np.power(z, len(terms) / 2 - n) * terms[n]
        x = np.linalg.inv(matrix) if size % 2 else np.linalg.solve(matrix, terms[1])
        if abs(z) < 0.5:
            x = -x
        first += x
        second += z * x
    return first, second


@given(square)
def covariance_by_columns(data):
    rows, columns = data.shape
    data -= np.mean(data, axis=0)
    cov = np.zeros((columns, columns), dtype=data.dtype)
    for i in range(columns):
        cov[i:columns, i] = cov[i, i:columns] = data[:, i] @ data[:, i:columns] / (rows - 1.0)
    return cov


@given(0.25, square)
def recursive_filter(alpha, image):
    gain, pole = (1.0 - np.exp(-alpha)) ** 2, 2.0 ** (-alpha)
    y = np.empty_like(image)
    y[:, 0] = gain * image[:, 0]
    y[:, 1] = gain * image[:, 1] + pole * y[:, 0]
    for j in range(2, image.shape[1]):
        y[:, j] = (
            gain * image[:, j] + gain * image[:, j - 1] + pole * y[:, j - 1] - 0.2 * y[:, j - 2]
        )
    z = np.empty_like(image)
    z[-1, :], z[-2, :] = 0.0, gain * y[-1, :]
    for i in range(image.shape[0] - 3, -1, -1):
        z[i, :] = gain * y[i + 1, :] + gain * y[i + 2, :] + pole * z[i + 1, :] - 0.2 * z[i + 2, :]
    return y + z


@given(square, square, square, lambda n: (10,))
def maxwell(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@given(1.5, square, line, line, line, line)
def rank_two_update(alpha, a, u, v, x, y):
    a += np.outer(u, v) + np.outer(v, u)
    x += alpha * y @ a + u
    y += alpha * a @ x


@given(definite)
def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]), dtype=a.dtype)
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@given(definite, line)
def lu_and_substitution(a, b):
    x, y = np.zeros_like(b), np.zeros_like(b)
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, a.shape[0]):
            a[i, j] -= a[i, :i] @ a[:i, j]
    for i in range(a.shape[0]):
        y[i] = b[i] - a[i, :i] @ y[:i]
    for i in range(a.shape[0] - 1, -1, -1):
        x[i] = (y[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x, y


def _softmax(x):
    out = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return out / np.sum(out, axis=-1, keepdims=True)


@given(lambda n: (8, n), square, line, square)
def perceptron(x, first, bias, second):
    return _softmax(np.maximum(x @ first - bias, 0) @ second / len(bias) ** 2)


@given(lambda n: (np.arange(n // 2, dtype=np.int32) * 7 + 1) % 4)
def fold_rna(bases):
    n = len(bases)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            paired = 1 if bases[i] + bases[j] == 3 and i < j - 1 else 0
            table[i, j] = max(table[i, j - 1], table[i + 1, j], table[i + 1, j - 1] + paired)
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
    return table


@given(square)
def seidel(a):
    for i in range(1, len(a) - 1):
        a[i, 1:-1] += a[i - 1, :-2] + a[i - 1, 1:-1] + a[i, 2:] + a[i + 1, 1:-1] + a[i + 1, 2:]
        for j in range(1, len(a) - 1):
            a[i, j] += a[i, j - 1]
            a[i, j] /= 7.0


@given(2, lambda n: 2 * n.bit_length() - 2)
def stockham(radix, passes):
    n = radix**passes
    rows, columns = np.mgrid[0:radix, 0:radix]
    dft = np.exp(-2.0j * np.pi * rows * columns / radix)
    y = np.cos(np.arange(n)) + 0j
    ii, jj = np.mgrid[0:radix, 0 : radix ** (passes - 1)]
    for i in range(passes):
        turned = np.transpose(
            np.reshape(y, (radix**i, radix, radix ** (passes - i - 1))), axes=(1, 0, 2)
        )
        d = np.empty((radix, radix**i, radix ** (passes - i - 1)), dtype=np.complex128)
        factors = np.exp(-2.0j * np.pi * ii[:, : radix**i] * jj[:, : radix**i] / radix ** (i + 1))
        d[:] = np.repeat(
            np.reshape(factors, (radix, radix**i, 1)), radix ** (passes - i - 1), axis=2
        )
        twiddled = np.reshape(turned, (n,)) * np.reshape(d, (n,))
        y[:] = np.reshape(dft @ np.reshape(twiddled, (radix, radix ** (passes - 1))), (n,))
    return y


@given(square, square)
def symmetric_update(c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]


@given(*[lambda n: (n // 2, n // 2, 40)] * 2, lambda n: (n // 2 + 1, n // 2, 40))
def vertical_advection(tendency, u, wind):
    rows, columns, levels = tendency.shape
    c, d = (np.ndarray((rows, columns, levels), dtype=u.dtype) for _ in range(2))
    carried = np.ndarray((rows, columns), dtype=u.dtype)
    c[:, :, 0], d[:, :, 0] = 0.1, u[:, :, 0]
    for k in range(1, levels - 1):
        below = -0.25 * (wind[1:, :, k] + wind[:-1, :, k])
        above = 0.25 * (wind[1:, :, k + 1] + wind[:-1, :, k + 1])
        d[:, :, k] = tendency[:, :, k] - below * (u[:, :, k - 1] - u[:, :, k])
        divided = 1.0 / (3 - below - above - c[:, :, k - 1] * below)
        c[:, :, k] = above * divided
        d[:, :, k] = (d[:, :, k] - d[:, :, k - 1] * below) * divided
    carried[:] = 0
    for k in range(levels - 2, -1, -1):
        column = d[:, :, k] - c[:, :, k] * carried[:, :]
        carried[:] = column
        tendency[:, :, k] = column - u[:, :, k]


@given(lambda n: (n * 20, 2), 4)
def k_means(x, k):
    centres = x[:k].copy()
    for _ in range(5):
        labels = np.argmin(((x[:, None, :] - centres[None]) ** 2).sum(axis=2), axis=1)
        new = np.array([x[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(new, centres):
            break
        centres = new
    return centres, np.bincount(labels, minlength=k)


@given(definite, line)
def conjugate_gradients(a, b):
    x, r = np.zeros_like(b), b.copy()
    p, old = r.copy(), r @ r
    while np.linalg.norm(r) > 1e-14:
        q = a @ p
        step = old / (p @ q)
        x, r = x + step * p, r - step * q
        p, old = r + (r @ r) / old * p, r @ r
    return x


@given(lambda n: (n, 2))
def kalman(readings):
    move = np.eye(4) + 0.1 * np.eye(4, k=2)
    look = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0]])
    x, p, track = np.zeros(4), np.eye(4), []
    for z in readings:
        x, p = move @ x, move @ p @ move.T + 0.01 * np.eye(4)
        gain = p @ look.T @ np.linalg.inv(look @ p @ look.T + np.diag([0.5, 0.5]))
        x, p = x + gain @ (z - look @ x), (np.identity(4) - gain @ look) @ p
        track.append(x)
    return np.array(track)


@given(lambda n: np.arange(n * n).reshape(n, n) ** 2 % 7 < 3)
def life(cells):
    for _ in range(4):
        around = sum(
            np.roll(np.roll(cells, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j
        )
        cells = (around == 3) | (cells & (around == 2))
    return cells


@given(lambda n: (n // 2, n // 2, 9))
def lattice_boltzmann(f):
    cx, cy = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1]), np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
    weights = np.array([16, 4, 1, 4, 1, 4, 1, 4, 1]) / 36
    x, y = np.meshgrid(range(f.shape[1]), range(f.shape[0]))
    solid = (x - 3) ** 2 + (y - 3) ** 2 < 5
    for _ in range(3):
        for i, u, v in zip(range(9), cx, cy, strict=True):
            f[:, :, i] = np.roll(np.roll(f[:, :, i], u, axis=1), v, axis=0)
        bounced = f[solid, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
        rho = np.sum(f, 2)
        ux, uy, calm = np.sum(f * cx, 2) / rho, np.sum(f * cy, 2) / rho, np.zeros(f.shape)
        for i, (u, v, w) in enumerate(zip(cx, cy, weights, strict=True)):
            calm[:, :, i] = rho * w * (1 + 3 * (u * ux + v * uy) - 1.5 * (ux**2 + uy**2))
        f += -(f - calm) / 0.6
        f[solid, :] = bounced


@given(long, long, 32)
def particles_in_cells(x, v, cells):
    for _ in range(3):
        left = np.floor(x * cells).astype(int)
        share = x * cells - left
        density = np.bincount(left, weights=1 - share, minlength=cells)
        np.add.at(density, (left + 1) % cells, share)
        field = np.cumsum(density / len(x) - 1 / cells)
        v += 0.1 * (field[left] * (1 - share) + field[np.mod(left + 1, cells)] * share)
        x = np.mod(x + 0.01 * v, 1.0)
    return x


@given(points)
def pair_forces(x):
    gaps = x[:, np.newaxis] - x
    gaps -= np.round(gaps)
    squares = np.einsum("ijk,ijk->ij", gaps, gaps) + 0.01
    np.fill_diagonal(squares, np.inf)
    pull = np.where(squares < 0.2, 2 / squares**3 - 1 / squares**2, 0.0)
    return (pull[..., None] * gaps).sum(axis=1), squares[np.triu_indices(len(x), k=1)].min()


@given(square, line)
def logistic_regression(x, y):
    w, losses = np.zeros(x.shape[1]), np.empty(6)
    x = (x - x.mean(0)) / x.std(0)
    for step in range(6):
        p = 1 / (1 + np.exp(-x.dot(w)))
        losses[step] = -np.mean(y * np.log(p) + (1 - y) * np.log1p(-p))
        w -= 0.1 * x.T.dot(p - y) / y.size
    return w, losses, ((p > 0.5) == (y > 0.5)).mean()


@given(long, 9)
def rolling_peaks(x, width):
    smooth = np.convolve(x, np.ones(width) / width, mode="same")
    peaks = (
        np.where((smooth[1:-1] > smooth[:-2] + 1e-9) & (smooth[1:-1] > smooth[2:] + 1e-9))[0] + 1
    )
    spread = np.lib.stride_tricks.sliding_window_view(x, width).std(axis=-1)
    return peaks, spread, np.max(np.maximum.accumulate(x) - x)


@given(lambda n: n * n)
def sieve(n):
    is_prime = np.ones(n + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(n**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return np.flatnonzero(is_prime)


@given(lambda n: (n // 4, n // 4), lambda n: (n, n // 4))
def viterbi(moves, emitted):
    score, back = np.log(emitted[0]), np.zeros(emitted.shape, dtype=np.intp)
    for t in range(1, len(emitted)):
        options = score[:, None] + np.log(moves)
        back[t], score = options.argmax(axis=0), options.max(axis=0) + np.log(emitted[t])
    path = [score.argmax()]
    for t in range(len(emitted) - 1, 0, -1):
        path.append(back[t, path[-1]])
    return np.array(path[::-1])


@given(lambda n: (np.arange(n * n * 3).reshape(n, n, 3) * 37 % 251).astype(np.uint8))
def equalised_edges(image):
    grey = (image @ np.array([0.299, 0.587, 0.1141])).astype(np.uint8)
    counts, _ = np.histogram(grey.ravel(), 256, [0, 256])
    table = (255 * counts.cumsum() / grey.size).astype("uint8")
    gy, gx = np.gradient(np.pad(table[grey], 1, mode="edge").astype(np.float32))
    return np.hypot(gx, gy)[1:-1, 1:-1], image[..., ::-1] // 2 + 200


@given(square)
def spectral_step(u):
    k = 2 * np.pi * np.fft.fftfreq(len(u))
    kx, ky = np.meshgrid(k, k, indexing="ij")
    for _ in range(3):
        u = np.real(np.fft.ifft2(np.fft.fft2(u - 0.1 * u**3) * np.exp(-(kx**2 + ky**2))))
    return u


@given(square)
def principal_components(x):
    values, vectors = np.linalg.eig(np.cov(x[:, :5], rowvar=False))
    order = np.argsort(values)[::-1]
    return values[order] / values.real.sum(), np.abs(x[:, :5] @ vectors[:, order[:2]])


@given(line, 20)
def binomial_tree(strikes, steps):
    up = np.exp(0.2 / np.sqrt(steps))
    prices = 0.5 * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strikes[:, None] - prices, 0)
    while values.shape[1] > 1:
        prices = prices[:-1] * up
        values = np.maximum(0.49 * (values[:, :-1] + values[:, 1:]), strikes[:, None] - prices)
    return values.squeeze(axis=1)


@given(points, lambda n: np.arange(n * 9).reshape(-1, 3) * 7 % n)
def vertex_normals(vertices, faces):
    a, b, c = (vertices[faces[:, i]] for i in range(3))
    normals, sums = np.cross(b - a, c - a), np.zeros_like(vertices)
    for corner in faces.T:
        np.add.at(sums, corner, normals)
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    return sums, np.all((vertices > low) & (vertices < high), axis=1)
