"""Serial functions in the styles of Numba's users. Numba compiles each of them too.

`CASES` gives each one's arguments for a size: tests use a small one, and benchmarks a large one.
"""

import heapq
import math

import numpy as np


def warping_path(x, y):
    """Dynamic time warping, with the path found backwards."""
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            best = min(cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1])
            cost[i, j] = abs(x[i - 1] - y[j - 1]) + best
    path = [(len(x), len(y))]
    while path[-1] != (1, 1):
        i, j = path[-1]
        chosen = (i - 1, j - 1)
        for step in ((i - 1, j), (i, j - 1)):
            if cost[step] < cost[chosen]:
                chosen = step
        path.append(chosen)
    return cost[-1, -1], np.array(path[::-1])


def viterbi(emission, transition):
    steps, states = emission.shape
    value = np.zeros((steps, states))
    back = np.zeros((steps, states), dtype=np.uint16)
    value[0] = emission[0]
    for t in range(1, steps):
        scores = value[t - 1] + transition.T
        for j in range(states):
            back[t, j] = np.argmax(scores[j])
            value[t, j] = emission[t, j] + scores[j, back[t, j]]
    path = np.zeros(steps, dtype=np.uint16)
    path[-1] = np.argmax(value[-1])
    for t in range(steps - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path


def edit_distance(a, b):
    previous = list(range(len(b) + 1))
    for i, first in enumerate(a, 1):
        current = [i] * (len(b) + 1)
        for j, second in enumerate(b, 1):
            current[j] = min(
                previous[j] + 1, current[j - 1] + 1, previous[j - 1] + (first != second)
            )
        previous = current
    return int(previous[-1])


def _kepler(anomaly, mean, eccentricity):
    return anomaly - eccentricity * math.sin(anomaly) - mean


def _false_position(f, low, high, args, tolerance=1e-12):
    below, above = f(low, *args), f(high, *args)
    if below * above > 0:
        raise ValueError("the ends must have different signs")
    for turn in range(100):
        middle = (low * above - high * below) / (above - below)
        found = f(middle, *args)
        if abs(found) < tolerance:
            return middle, turn
        if found * above < 0:
            low, below = high, above
        else:
            below /= 2
        high, above = middle, found
    raise RuntimeError("no convergence")


def orbits(means, eccentricity):
    """A root for each of many equations, by a solver that takes a function."""
    roots = np.empty_like(means)
    for i, mean in enumerate(means):
        roots[i], _ = _false_position(_kepler, -10.0, 10.0, (mean, eccentricity))
    return roots


def stiffness_triplets(points, triangles):
    """Finite elements, assembled as a sparse matrix in coordinate form."""
    rows, columns, entries = [], [], []
    for corners in triangles:
        x = [points[corner, 0] for corner in corners]
        y = [points[corner, 1] for corner in corners]
        b, c = (y[1] - y[2], y[2] - y[0], y[0] - y[1]), (x[2] - x[1], x[0] - x[2], x[1] - x[0])
        area = abs(b[0] * c[1] - b[1] * c[0]) / 2
        for i in range(3):
            for j in range(3):
                rows.append(corners[i])
                columns.append(corners[j])
                entries.append((b[i] * b[j] + c[i] * c[j]) / (4 * area))
    return np.array(rows), np.array(columns), np.array(entries)


def sparse_square(starts, indices, data):
    """The product of a matrix in CSR form with itself, a row at a time in a dict."""
    new_starts, new_indices, new_data = [0], [], []
    for i in range(len(starts) - 1):
        sums = {}
        for p in range(starts[i], starts[i + 1]):
            k = indices[p]
            for q in range(starts[k], starts[k + 1]):
                if indices[q] in sums:
                    sums[indices[q]] += data[p] * data[q]
                else:
                    sums[indices[q]] = data[p] * data[q]
        for j in sorted(sums):
            new_indices.append(j)
            new_data.append(sums[j])
        new_starts.append(len(new_data))
    return np.array(new_starts), np.array(new_indices), np.array(new_data)


def rolling_maximum(x, width):
    out, waiting, first = np.empty(len(x) - width + 1), [0], 0
    for i in range(1, len(x)):
        while len(waiting) > first and x[waiting[-1]] <= x[i]:
            waiting.pop()
        waiting.append(i)
        if waiting[first] <= i - width:
            first += 1
        if i >= width - 1:
            out[i - width + 1] = x[waiting[first]]
    return out


def _place(ordered, x):
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


def rolling_median(x, width):
    window = sorted(x[:width])
    out = [window[width // 2]]
    for i in range(width, len(x)):
        window.pop(_place(window, x[i - width]))
        window.insert(_place(window, x[i]), x[i])
        out.append(window[width // 2])
    return np.array(out)


def matrix_profile(series, m):
    """The distance from each window to its nearest, along the diagonals."""
    count = len(series) - m + 1
    means = np.array([series[i : i + m].mean() for i in range(count)])
    spreads = np.array([series[i : i + m].std() for i in range(count)])
    best, nearest = np.full(count, -np.inf), np.full(count, -1)
    for lag in range(m // 4 + 1, count):
        product = np.sum(series[:m] * series[lag : lag + m])
        for i in range(count - lag):
            j = i + lag
            if i:
                product += series[i + m - 1] * series[j + m - 1] - series[i - 1] * series[j - 1]
            likeness = (product / m - means[i] * means[j]) / (spreads[i] * spreads[j])
            if likeness > best[i]:
                best[i], nearest[i] = likeness, j
            if likeness > best[j]:
                best[j], nearest[j] = likeness, i
    return 2 * m * (1 - best), nearest


def shortest_paths(starts, indices, weights):
    """Dijkstra's algorithm."""
    distances = np.full(len(starts) - 1, np.inf)
    distances[0] = 0.0
    heap = [(0.0, 0)]
    while len(heap):
        distance, node = heapq.heappop(heap)
        if distance > distances[node]:
            continue
        for p in range(starts[node], starts[node + 1]):
            further = distance + weights[p]
            if further < distances[indices[p]]:
                distances[indices[p]] = further
                heapq.heappush(heap, (further, indices[p]))
    return distances


def hops(edges, count):
    """Breadth-first search, over lists of neighbours."""
    neighbours = [[0][:0] for _ in range(count)]
    for a, b in edges:
        neighbours[a].append(b)
        neighbours[b].append(a)
    levels, frontier, level = np.full(count, -1), [0], 0
    levels[0] = 0
    while len(frontier):
        level += 1
        following = []
        for node in frontier:
            for other in neighbours[node]:
                if levels[other] < 0:
                    levels[other] = level
                    following.append(other)
        frontier = following
    return levels


def _root(parents, node):
    if parents[node] != node:
        parents[node] = _root(parents, parents[node])
    return parents[node]


def spanning_tree(edges, weights, count):
    """Kruskal's algorithm, with a recursive union-find."""
    parents, sizes, total = np.arange(count), np.ones(count, np.int64), 0.0
    for weight, k in sorted([(weights[k], k) for k in range(len(edges))]):
        a, b = _root(parents, edges[k, 0]), _root(parents, edges[k, 1])
        if a != b:
            if sizes[a] < sizes[b]:
                a, b = b, a
            parents[b] = a
            sizes[a] += sizes[b]
            total += weight
    return total


def _replace_furthest(distances, indices, distance, index):
    place = 0
    while 2 * place + 1 < len(distances):
        child = 2 * place + 1
        if child + 1 < len(distances) and distances[child + 1] > distances[child]:
            child += 1
        if distances[child] <= distance:
            break
        distances[place], indices[place] = distances[child], indices[child]
        place = child
    distances[place], indices[place] = distance, index


def nearest_neighbours(points, k):
    """With a heap in each row of two arrays."""
    distances = np.full((len(points), k), np.inf, dtype=np.float32)
    indices = np.full((len(points), k), -1, dtype=np.int32)
    for i in range(len(points)):
        for j in range(len(points)):
            distance = np.float32(0)
            for axis in range(points.shape[1]):
                distance += abs(points[i, axis] - points[j, axis])
            if i != j and distance < distances[i, 0]:
                _replace_furthest(distances[i], indices[i], distance, j)
    return distances, indices


def draw_lines(xs, ys, size):
    """Counts the lines through each pixel, by Bresenham's algorithm."""
    canvas = np.zeros((size, size), np.uint32)
    for k in range(len(xs) - 1):
        x, y, x1, y1 = (
            int(xs[k] * size),
            int(ys[k] * size),
            int(xs[k + 1] * size),
            int(ys[k + 1] * size),
        )
        dx, dy = abs(x1 - x), -abs(y1 - y)
        step_x, step_y, error = 1 if x < x1 else -1, 1 if y < y1 else -1, dx + dy
        while x != x1 or y != y1:
            canvas[y, x] += 1
            twice = 2 * error
            if twice >= dy:
                error, x = error + dy, x + step_x
            if twice <= dx:
                error, y = error + dx, y + step_y
    return canvas


def _utility(consumption):
    return -1 / consumption


def savings_policy(grid, discount, sweeps):
    """Value function iteration."""
    value, policy = np.zeros(len(grid)), np.zeros(len(grid), np.intp)
    for _ in range(sweeps):
        new = np.empty_like(value)
        for i, wealth in enumerate(grid):
            best = -np.inf
            for j in range(len(grid)):
                consumption = 1.02 * wealth + 1 - grid[j]
                if consumption <= 0:
                    break
                worth = _utility(consumption) + discount * value[j]
                if worth > best:
                    best, policy[i] = worth, j
            new[i] = best
        if np.max(np.abs(new - value)) < 1e-9:
            break
        value = new
    return value, policy


def pair_counts(tokens):
    """The commonest pair of neighbours, and how many differ."""
    counts = {}
    for i in range(len(tokens) - 1):
        pair = (tokens[i], tokens[i + 1])
        counts[pair] = counts[pair] + 1 if pair in counts else 1
    best, most = (tokens[0], tokens[1]), 0
    for pair, count in counts.items():
        if count > most:
            best, most = pair, count
    return best, most, len(counts)


def life(cells, generations):
    """On a board without edges, as a set of cells."""
    alive = set()
    for i in range(len(cells)):
        alive.add((cells[i, 0], cells[i, 1]))
    for _ in range(generations):
        candidates = set()
        for x, y in alive:
            for dx in range(-1, 2):
                for dy in range(-1, 2):
                    candidates.add((x + dx, y + dy))
        following = set()
        for x, y in candidates:
            count = 0
            for dx in range(-1, 2):
                for dy in range(-1, 2):
                    count += (x + dx, y + dy) in alive
            if count == 3 or (count == 4 and (x, y) in alive):
                following.add((x, y))
        alive = following
    return len(alive)


def merge_sort(a):
    if len(a) <= 1:
        return a.copy()
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    out, i, j = np.empty_like(a), 0, 0
    for k in range(len(a)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k] = left[i]
            i += 1
        else:
            out[k] = right[j]
            j += 1
    return out


def _placings(size, row, columns, rising, falling):
    if row == size:
        return 1
    count = 0
    for column in range(size):
        if not (columns[column] or rising[row + column] or falling[row - column + size]):
            columns[column] = rising[row + column] = falling[row - column + size] = True
            count += _placings(size, row + 1, columns, rising, falling)
            columns[column] = rising[row + column] = falling[row - column + size] = False
    return count


def queens(size):
    return _placings(size, 0, [False] * size, [False] * (2 * size), [False] * (2 * size))


def bursts(x, threshold):
    """The runs above a threshold, as a list of arrays, and the peak of each."""
    runs, start = [], -1
    for i in range(len(x)):
        if x[i] > threshold and start < 0:
            start = i
        elif x[i] <= threshold and start >= 0:
            runs.append(x[start:i] - threshold)
            start = -1
    return np.array([run.max() for run in runs]), len(runs)


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def _whole(high, *shape):
    return np.random.default_rng(high).integers(0, high, shape)


def _graph(count, degree):
    starts = np.arange(0, degree * count + 1, degree)
    return starts, _whole(count, degree * count), np.abs(_normal(degree * count))


def _mesh(count):
    first = np.arange(count)
    return _normal(count + 2, 2), np.stack([first, first + 1, first + 2], axis=1)


# By function: its arguments for a size, the size for tests, and that for benchmarks.
CASES = {
    warping_path: (lambda n: (_normal(n), _normal(n, seed=1)), 20, 1000),
    viterbi: (lambda n: (_normal(n, 12), _normal(12, 12, seed=1)), 20, 20_000),
    edit_distance: (lambda n: (_whole(4, n), _whole(5, n)), 30, 2000),
    orbits: (lambda n: (_normal(n), 0.6), 20, 30_000),
    stiffness_triplets: (_mesh, 20, 50_000),
    sparse_square: (lambda n: _graph(n, 5), 30, 10_000),
    rolling_maximum: (lambda n: (_normal(n), 25), 200, 500_000),
    rolling_median: (lambda n: (_normal(n), 51), 200, 50_000),
    matrix_profile: (lambda n: (_normal(n), 16), 60, 2000),
    shortest_paths: (lambda n: _graph(n, 5), 100, 50_000),
    hops: (lambda n: (_whole(n, 3 * n, 2), n), 100, 50_000),
    spanning_tree: (lambda n: (_whole(n, 3 * n, 2), _normal(3 * n), n), 100, 30_000),
    nearest_neighbours: (lambda n: (_normal(n, 6).astype(np.float32), 5), 30, 1200),
    draw_lines: (lambda n: (_normal(n) % 1, _normal(n, seed=1) % 1, 200), 20, 20_000),
    savings_policy: (lambda n: (np.linspace(0, 20, n), 0.95, 20), 20, 800),
    pair_counts: (lambda n: (_whole(200, n),), 2000, 300_000),
    life: (lambda n: (_whole(n, n * n // 2, 2), 10), 8, 80),
    merge_sort: (lambda n: (_normal(n),), 300, 50_000),
    queens: (lambda n: (n,), 6, 10),
    bursts: (lambda n: (_normal(n), 0.5), 300, 300_000),
}
