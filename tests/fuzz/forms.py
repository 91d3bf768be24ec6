"""The grammars from which `smooth.py` writes functions.

Forms are set apart by `¦`. In one, `{e}` is any expansion of the symbol `e`, all its `{e1}` are the
same one, and `;` starts a line. A symbol that contains itself has leaves, under its name and a `0`.
"""

NUMBERS = {
    "e": """{e} * {e} ¦ {e} * {e} ¦ ({e} + {e}) ¦ ({e} - {e}) ¦ math.sin({e}) ¦ np.tanh({e}) ¦ -{e}
        ¦ {e} / (1 + ({e}) ** 2) ¦ abs({e}) ¦ max({e}, {e}) ¦ min({e}, 0.7) ¦ math.hypot({e}, 0.5)
        ¦ ({e} if {test} else {e}) ¦ math.exp(-abs({e})) ¦ math.atan2({e}, 1.5) ¦ 0.3 * {e}""",
    "squashed": "math.sin({e}) ¦ np.tanh({e}) ¦ 0.5 * {e}",
    "+=": "+= ¦ -= ¦ += ¦ *= ¦ =",
}
CONTROL = {
    "compound": """if {test}:;{block} ¦ if {test}:;{block};else:;{block}
        ¦ for {new1} in {range}:;{loop} ¦ for {new1} in {range}:;{loop}
        ¦ for {new1} in {range}:;{loop};else:;{block}
        ¦ {new1} = 0;while {new1} < {count} and {test}:;    {new1} += 1;{loop}
        ¦ {new1} = 0;while True:;    {new1} += 1;    if {new1} > {count}:;        break;{loop}""",
    "range": """range({count}) ¦ range({count}) ¦ range({count}, 0, -1) ¦ range(1, 2 * {count}, 2)
        ¦ range(2)""",
}
ITEM = {
    "s": "x ¦ y ¦ t",
    "v": "p ¦ q",
    "r": "r ¦ w",
    "o": "one ¦ other",
    "count": "n ¦ n ¦ m ¦ n % 3 ¦ 3 ¦ 11",
    "j": "0 ¦ -1 ¦ 1 ¦ n % 3 ¦ {counter} % 3 ¦ {counter} % 3 - 1 ¦ int(abs({s}) * 5) % 3",
    "test": "{e0} > {e0} ¦ {e0} < 0.4 ¦ {counter} % 2 ¦ n > 2 ¦ {e0} > 0 and {counter} != 1",
    "e0": """{s} ¦ {s} ¦ {s} ¦ {s} ¦ {s} ¦ {s} ¦ {v}[{j}] ¦ {v}[{j}] ¦ {own}[{j}] ¦ {scalar}""",
    "scalar": "0.8 ¦ ({counter} * 0.1)",
    "own": "{v}",
    "V": """{V} * {V} ¦ ({V} + {e0}) ¦ np.sin({V}) ¦ np.where({v} > 0.3, {V}, {V}) ¦ ({V} - {V})
        ¦ np.maximum({V}, {e0}) ¦ np.roll({V}, 1) ¦ np.cumsum({v}) / len(p)""",
    "V0": "{v} ¦ {v} ¦ {v}[::-1]",
    "simple": """{s} = {e} ¦ {s} {+=} {squashed} ¦ {s} += {squashed} ¦ x, y = y, {squashed}
        ¦ x, y, t = t, x, y ¦ {own}[{j}] {+=} {squashed} ¦ {s} = {helper} ¦ {s} = 0.25""",
}
# A program has the plain forms and one or two of these sets.
ITEM_TOPICS = (
    {},
    {
        "simple": """{v} = np.tanh({V}) ¦ {v} {+=} np.sin({V}) ¦ p, q = q, p ¦ {v} = {v}.copy()
            ¦ {v}[1:] {+=} {v}[:-1] * {e0} ¦ {v}[:] = {V} ¦ {v} = {v} if {test} else {v} * {e0}
            ¦ {v1}[{j1}], {v2}[{j2}] = {v2}[{j2}], {v1}[{j1}] ¦ {v1}[{v1} > 0.6] *= {e0}
            ¦ for {new1} in range(1, len(p)):;    {v}[{new1}] {+=} np.sin({v}[{new1} - 1] * {e0})
            """,
        "scalar": """{v}.mean() ¦ ({v} @ {v} / len(p)) ¦ {v}.max() ¦ np.linalg.norm({v} + 0.1)
            ¦ np.sort({v})[1] ¦ np.cross({v}[:3], {v}[-3:])[{j}]
            ¦ np.outer({v}[:2], {v}[1:3]).trace() ¦ {v}[:3].prod()""",
    },
    {
        "own": "{r} ¦ {r}",
        "simple": """{r}[:] = np.sin({r} * {e0}) ¦ r, w = w, r ¦ {r}[1:] {+=} {r}[:-1]
            ¦ {r}.fill({e}) ¦ {r} = np.tanh({r} * {r} + {e0}) ¦ {r}[{j}:] *= {squashed}
            ¦ {r} = {r}.copy() ¦ scale({r}, {e}) ¦ {r}[:3] = {v}[:3] ¦ {r1}[:] = {r1}[::-1]
            ¦ {s} = scale({r}[1:], {e0})
            ¦ for {new1} in range(m):;    {r}[{new1}] {+=} np.tanh({r}[{new1} - 1] * {e0})""",
        "scalar": "{r}.mean() ¦ ({r} @ {r} / m) ¦ {r}[1:].min()",
    },
    {
        "simple": """{o}.kick({e}) ¦ {o}.place {+=} {squashed} ¦ one, other = other, one
            ¦ {o} = Body({e}, {e}) ¦ {s} = {o}.kick({e0}) ¦ pair = pair[1], {squashed}
            ¦ items[{j}] {+=} {squashed} ¦ {s} = sum(math.sin(each * {e0}) for each in items)
            ¦ {s} = nested({e0}, n % 4)
            ¦ for {new1} in decaying({e0}, n):;    {s} += math.sin({new1} * {e0})""",
        "scalar": "{o}.place ¦ {o}.speed ¦ pair[0] ¦ pair[1] ¦ items[{j}]",
    },
    {
        "simple": """z = np.exp(1j * {e}) * z ¦ z = z * z / (1 + abs(z) ** 2) + {e0}
            ¦ z += complex({e}, {e}) ¦ z = np.sqrt(z + 0.1j).conjugate() ¦ z = {e0} / (z + 3j)
            ¦ z = np.tanh(z / 4) * {e0}""",
        "scalar": "z.real ¦ z.imag ¦ abs(z + 0.1) ¦ np.angle(z + 0.1j)",
    },
)
# For each variable, its first value and its share of the result.
ITEM_VARIABLES = {
    "x": (None, "x"),
    "y": (None, "math.sin(y)"),
    "t": ("0.0", "t * 0.7"),
    "p": ("v.copy()", "np.sin(p).sum() + p[0]"),
    "q": ("v * y", "q @ q + q[1]"),
    "r": ("np.arange(m) * x / m + y", "np.sin(r).sum() + r[0]"),
    "w": ("np.full(m, v[0])", "w @ w + w[1]"),
    "one": ("Body(x, v[1])", "one.place * one.speed"),
    "other": ("Body(0.5, y)", "other.place - other.speed"),
    "pair": ("y, 0.5", "pair[0] * pair[1]"),
    "items": ("[x, y, v[2]]", "items[0] * items[1] + items[2]"),
    "z": ("complex(x, y)", "z.real * z.imag"),
}

HOST = {
    "s": "c ¦ t",
    "v": "x ¦ y ¦ p",
    "m": "A ¦ B",
    "count": "steps ¦ steps ¦ steps // 2 ¦ 3",
    "j": "0 ¦ -1 ¦ 2 ¦ {counter} % len(x) ¦ k[1]",
    "test": "{e0} > {e0} ¦ {counter} % 2 ¦ steps > 2 ¦ {counter} != 1",
    "e0": "{s} ¦ {s} ¦ {v}[{j}] ¦ {scalar}",
    "scalar": "0.8",
    "V": """{V} * {V} ¦ {V} * {V} ¦ ({V} + {V}) ¦ ({V} - {e0}) ¦ np.sin({V}) ¦ {e0} * {V}
        ¦ np.where({v} > 0.3, {V}, {V}) ¦ np.maximum({V}, {V})""",
    "V0": "{v} ¦ {v} ¦ {view} ¦ {vector}",
    "view": "{v} ¦ {v} ¦ {v}[::-1]",
    "vector": "{v}",
    "M": "{M} * {M} ¦ ({M} + {V0}[:, None]) ¦ np.sin({M}) ¦ {M} * {m}[{j}] ¦ ({M} - {e0})",
    "M0": "{m} ¦ {m} ¦ {m}[::-1] ¦ {m}[:, ::-1]",
    "cut": "1: ¦ :-1 ¦ :0:-1",
    "part": """range(1, len(x) - 1) ¦ range(0, len(x), 2) ¦ len(x) // 2 ¦ range(len(x) - 1, 0, -1)
        ¦ min(steps, 4)""",
    "inner": "1:-1 ¦ 2: ¦ :-2",
    "simple": "{v} = np.tanh({V}) ¦ {view}[:] {+=} np.sin({V}) ¦ {s} {+=} {squashed}",
}
_LAUNCHES = """{kernel}.over(len(x))({view}, {view}, {view}, {s}, k)
    ¦ {kernel}.over(len(x))({view}, {view}, {view}, {s}, k)
    ¦ new = np.zeros_like(x);{kernel}.over(len(x))(new, {v1}, {view}, {s}, k);{v1} = new
    ¦ new = np.empty_like(x);{filler}.over(len(x))(new, {v1}, {view}, {s}, k);{v1} = new
    ¦ {kernel}.over(len(x))(y, x, {view}, {e0}, k);x, y = y, x
    ¦ {kernel}.over(len(x) - 1)({v}[{cut}], {v}[{cut}], {v}[{cut}], {s}, k // 2)
    ¦ {kernel}.over({part})({view}, {view}, {view}, {s}, k)"""
HOST_TOPICS = (
    {
        "simple": """{v}[{cut}] {+=} np.sin({v}[{cut}] * {v}[{cut}]) ¦ {v}[{cut}] {+=} {v}[{cut}]
            ¦ x, y = y, x ¦ {v}[{inner}] {+=} 0.4 * ({v1}[2:] - {v1}[1:-1] * {v1}[:-2])
            ¦ {v}[{j}] {+=} {squashed} ¦ {v} = {view} ¦ {v} = {view}.copy()
            ¦ {v1}[::2] {+=} {v}[::-2] ¦ {v}[{j}:] {+=} {squashed}
            ¦ np.multiply({view}, np.cos({V}), out={view}) ¦ {s} = scale({view}, {e0})
            ¦ {view}[:] = {view} ¦ {v} = {v} if {test} else {V} ¦ {v} {+=} np.cos({v} * w)
            ¦ {v}[:] = w * {e0}
            ¦ for {new1} in range(1, len(x)):;    {v}[{new1}] {+=} np.sin({v}[{new1} - 1] * {e0})
            """,
        "scalar": "{v}.mean() ¦ ({v} @ {v} / len(x)) ¦ {v}[{cut}].max() ¦ ({v} * w).mean()",
    },
    {
        "simple": """{v}[k] {+=} np.sin({V}) ¦ np.add.at({v}, k, np.sin({V})) ¦ {v}[k[:3]] = {e0}
            ¦ {v1}[{v1} > 0.5] {+=} {squashed} ¦ mask = {v} > 0.2;{v}[mask] {+=} np.sin({v}[mask])
            ¦ {v} = np.tanh({V}) ¦ {v}[k] = {view} ¦ {v1}[[0, 2]] = {v1}[[2, 0]]""",
        "vector": """{v}[k] ¦ {v}[k - 1] ¦ np.roll({v}, {counter} - 2) ¦ (np.cumsum({v}) / len(x))
            ¦ np.sort({v}) ¦ np.concatenate(({v}[2:], {v}[:2])) ¦ np.bincount(k, {v}, len(x))
            ¦ np.gradient({v}) ¦ np.convolve({v}, {v}[:3], "same") ¦ np.clip({v}, -0.3, {e0} + 2)
            ¦ np.pad({v}[1:-1], 1, "edge") ¦ np.interp({v}, np.linspace(-1.1, 1.2, len(x)), {v})
            ¦ np.repeat({v}, 2)[: len(x)] ¦ np.diff({v}, prepend={e0})
            ¦ np.linspace({e0}, {e0}, len(x)) ¦ np.tile({v}, 2)[1::2]""",
        "scalar": """({v} + k).std() ¦ {v1}[{v1} > 0].sum() ¦ {v}[np.argmax({v} + k * 0.01)]
            ¦ {v}[:4].prod()""",
    },
    {
        "simple": """{m} = np.tanh({M}) ¦ {m} {+=} np.sin({M}) ¦ A, B = B, A
            ¦ {m}[{j}] {+=} np.sin({m}[{j}])
            ¦ {m}[{cut}, {inner}] {+=} np.sin({m}[{cut}, {inner}] * {m}[{cut}, {inner}])
            ¦ {m}[{inner}, {cut}] {+=} {m}[{inner}, {cut}] ¦ {m}[:3, :3] {+=} {m}[:3, :3].T
            ¦ {m}[k] {+=} np.sin({M}) ¦ {m}[k, k % 3] {+=} {v} ¦ {m} {+=} np.cos({M} * w[:, None])
            ¦ {m}[:] = {view}[:, None] ¦ {m}[:, :] {+=} {m}[{j}] ¦ {m}[{j}, 1] {+=} {squashed}
            ¦ for {new1} in {m}:;    {new1} *= np.cos({new1}[0] * {e0})""",
        "view": "{m}[:, 1] ¦ {m}[::-1, -1]",
        "vector": """{m}.mean(axis=1) ¦ ({m} @ {m}[{j}] / 4) ¦ {m}.max(axis=1) ¦ {m}[k, k % 3]
            ¦ ({m} * {m}).sum(1) ¦ {m}.ravel()[1 : len(x) + 1]
            ¦ np.sin({v}[:, None] - {v}).mean(0)""",
        "M0": """np.outer({v}, {m}[0]) ¦ np.roll({m}, 1, 0) ¦ np.roll({m}, -1, 1) ¦ {m}[k]
            ¦ ({m} - {m}.mean(0)) ¦ ({m} @ ({m}.T @ {m}) / A.size) ¦ np.cumsum({m}, 1)""",
        "scalar": "{m}.mean() ¦ {m}[{j}, -1] ¦ np.trace({m})",
    },
    {"simple": _LAUNCHES},
    {"simple": _LAUNCHES, "view": "{m}[:, 1]"},
    {
        "simple": """{grid}.over(A.shape)({M0}, {M0}, {view}, {s})
            ¦ {grid}.over(A.shape)(B, A, {v}, {s});A, B = B, A
            ¦ new = np.zeros_like(A);{grid}.over(A.shape)(new, {m1}, {v}, {s});{m1} = new
            ¦ {grid}.over((range(1, len(A) - 1), range(1, A.shape[1])))({M0}, {M0}, {view}, {s})
            ¦ {grid}.over(A.T.shape)({m}.T, {m}.T, {m}[0], {s})
            ¦ {rows}.over(len(A))({M0}, {M0}, {view}, {s}, k)
            ¦ {rows}.over(len(A))({M0}, {M0}, {view}, {s}, k)"""
    },
    {
        "simple": """{v} = {parallel}({view}, {view}, {s}, k)
            ¦ {s} = {reduction}({view}, {view}, {s}, k)"""
    },
    {
        "simple": """z = np.exp(1j * {V}) * z ¦ z[{cut}] {+=} z[{cut}].conj() * 0.5
            ¦ z.real {+=} np.sin({V}) ¦ z[{j}] = complex({e0}, {e0}) ¦ z = z[k] / (1 + abs(z) ** 2)
            ¦ z *= np.exp(1j * z.imag) ¦ states.append(np.sin({V})) ¦ states.append({v})
            ¦ states[-1] {+=} np.cos({v}) ¦ {v} = states[{counter} % len(states)]
            ¦ {v} = {helper} ¦ log.append({squashed}) ¦ log[{counter} % len(log)] {+=} {squashed}
            ¦ for {new1} in range(12):;    {v1} = np.sin({v1} + {V});    states.append({v1})
            ¦ for {new1} in range(12):;    {v1} {+=} np.sin({V});    log.append({v1}[0] * {e0})""",
        "scalar": "log[-1] ¦ log[len(log) // 2]",
        "view": "z.imag ¦ states[-1]",
        "vector": "abs(z + 0.1) ¦ (z * z).real ¦ states[0]",
    },
    {
        "simple": """{q} = {pair} ¦ {q} = {pair} ¦ {q} = np.sin({q} + {pair} * {e0}) ¦ q, r = r, q
            ¦ {q}[1] {+=} {squashed} ¦ {v}[:2] {+=} np.sin({q}) ¦ {q} = {q} ¦ {q} = {v}[{two}]
            ¦ for {new1} in range({count}):;    {q1} = np.cos({q1} * {pair});    t += {q1}[0]
            ¦ for {new1} in range(12):;    r = {pair};    q = np.sin(q[::-1] + r * {q}[0])""",
        "q": "q ¦ r",
        "two": ":2 ¦ 3:1:-1",
        "pair": "np.array([{e0}, {e0}]) ¦ np.sin(np.array([{q}[1], {e0}]) * {q}[0])",
        "scalar": "{q}[0] ¦ {q}[-1] ¦ {q} @ {q}",
    },
)
HOST_VARIABLES = {
    "x": (None, "np.sin(x + np.arange(len(x))).sum()"),
    "y": (None, "y @ np.cos(np.arange(len(y)))"),
    "c": (None, "c"),
    "A": (None, "np.sin(A + k[:, None] + np.arange(A.shape[1])).sum()"),
    "B": (None, "(B * B).sum()"),
    "t": ("0.5", "t"),
    "p": ("x * y", "p @ p"),
    "log": ("[c * c]", "sum(np.sin(entry + n) for n, entry in enumerate(log))"),
    "q": ("np.array([c, 0.3])", "np.sin(q).sum()"),
    "r": ("y[:2]", "r[0] * r[1]"),
    "z": ("x + 1j * y", "(z * z).imag.sum()"),
    "states": ("[y * c]", "sum(np.sin(state).sum() for state in states)"),
}

# Inputs are read before an item's own stores, since that is in doubt where they overlap the output.
_LINE = {
    "a": "a ¦ a ¦ b",
    "j": """i ¦ i ¦ i ¦ i - 1 ¦ i - 2 ¦ (i + 1) % n ¦ (i - 1) % n ¦ (i + 3) % n ¦ min(i + 1, n - 1)
        ¦ max(i - 1, 0) ¦ n - 1 - i ¦ -1 - i ¦ -i ¦ i - n ¦ i // 2 ¦ 2 * i % n ¦ k[i] ¦ 0 ¦ -1
        ¦ i + 1 if i + 1 < n else 0 ¦ abs(i - 1) ¦ min(max(i - 2, 1), n - 2) ¦ i % 3 ¦ i + 1 - n
        ¦ min(2 * i, n - 1) ¦ int(abs(b[i]) * 7) % n""",
    "test": "{e0} > {e0} ¦ i % 2 ¦ i > 1 ¦ 0 < i < n - 1 ¦ c > 0 ¦ i == 0",
    "e0": """{a}[{j}] ¦ {a}[{j}] ¦ {a}[{j}] ¦ {a1}[{j}] * {a1}[{j}] ¦ c
        ¦ ({a}[i + 1] if i + 1 < n else 0.5) ¦ ({a}[2 * i] - {a}[2 * i + 1] if 2 * i + 1 < n else c)
        ¦ ({a1}[i - 1] - 2 * {a1}[i] + {a1}[(i + 1) % n])""",
    "others": """range(n) ¦ range(n) ¦ range(i) ¦ range(i + 1, n)
        ¦ range(max(i - 1, 0), min(i + 2, n)) ¦ range(3) ¦ range(-1, 2) ¦ range(1, n, 2)
        ¦ range(n - 1, -1, -1) ¦ range(k[i]) ¦ (-1, 1)""",
    "jj": """j ¦ j ¦ j ¦ (i + j) % n ¦ (i - j) % n ¦ -j ¦ j - 1 if j > 0 else 0
        ¦ min(max(i + j, 0), n - 1) ¦ k[j]""",
    "term": "math.sin({a}[{jj}] - {a}[i]) / n ¦ {a}[{jj}] * {a}[{jj}] / n ¦ {a}[{jj}] * {e0} / n",
    "work": """t = {e} ¦ t = {e} ¦ t = {e0} * {e0} + {e0} ¦ t = {e};if {test}:;    t *= {e}
        ¦ t = {e0};for j in {others}:;    t += {term}
        ¦ t = 0.0;for j in {others}:;    if j != i:;        t += {term}
        ¦ t = {e0};for j in {others}:;    t = math.sin(t) + {term}
        ¦ t = 0.0;for j in {others}:;    t += {term};    if {a}[j] > 0.8:;        break
        ¦ t = {e0};for j in range(3):;    if i + j < n:;        t += {a}[i + j] * {a}[j]
        ¦ t = 0.0;for j in range(n // 3):;    if i + j < n:;        t += {a}[i + j] * {a}[j] / n
        ¦ t = c;for j in range(-n // 4, n // 4):;    t += {a}[j + n // 4] * {e0} / n
        ¦ t = {a}[max(i - 1, 0) : i + 2].sum() * {e0}
        ¦ t = {e0};for j in {others}:;    t = max(t, {a}[{jj}])""",
    "store": """out[i] = {t} ¦ out[i] {+=} {t} ¦ out[i] = math.sin(out[i] * t)
        ¦ out[n - 1 - i] {+=} {t} ¦ out[i - 1] {+=} {t} ¦ out[{j0}] += t / n
        ¦ if {test}:;    out[i] {+=} {t} ¦ out[i] += t;out[(i + 1) % n] -= t
        ¦ out[i] *= math.cos(t);out[i] += out[i] * t / 2
        ¦ for j in {others}:;    out[j] += math.sin(t * j) / n
        ¦ if 2 * i + 1 < n:;    out[2 * i] {+=} t;    out[2 * i + 1] {+=} t * t
        ¦ tr.atomic_add(out, k[i], {t}) ¦ out[k[i]] = max(out[k[i]], t) ¦ out[k[i]] *= math.cos(t)
        ¦ if {test}:;    out[i] = {t};else:;    out[i] {+=} math.sin({e} * t)
        ¦ if i % 2 and i + 1 < n:;    out[i] {+=} math.sin({odd} * {odd} + {odd} * t)
        ¦ if i % 2 and i + 1 < n:;    out[i] = (out[i - 1] + {odd} * t + out[i + 1]) / 3
        ¦ if {test}:;    out[i] = {e0};elif {test}:;    out[i] = {t}""",
    "odd": "out[i] ¦ out[i - 1] ¦ out[i + 1] ¦ out[0] ¦ out[k[i] // 2 * 2] ¦ t",
    "j0": "k[i] ¦ 0 ¦ i // 2 ¦ min(i + 1, n - 1) ¦ i % 3",
    "t": "np.tanh(t) ¦ t * 0.5",
    "fold": """total += t / n ¦ total = max(total, t) ¦ total *= 1 + np.tanh(t) / n
        ¦ if {test}:;    total -= t / n""",
}
_GRID = {
    "i": """i ¦ i ¦ i - 1 ¦ (i + 1) % n ¦ min(i + 1, n - 1) ¦ max(i - 1, 0) ¦ n - 1 - i ¦ 0 ¦ i // 2
        ¦ j % n""",
    "j": """j ¦ j ¦ j - 1 ¦ (j + 1) % m ¦ min(j + 1, m - 1) ¦ max(j - 1, 0) ¦ -1 - j ¦ -1
        ¦ (i + j) % m""",
    "test": "{e0} > {e0} ¦ (i + j) % 2 ¦ 0 < i < n - 1 and j > 0 ¦ i == j",
    "e0": """a[{i}, {j}] ¦ a[{i}, j] ¦ a[i, {j}] ¦ a[{i}, {j}] * a[i, j] ¦ b[{i}] ¦ c ¦ b[j % n]
        ¦ (a[i + 1, j] + a[i, j + 1] if i + 1 < n and j + 1 < m else 0.0)""",
    "work": """t = {e} ¦ t = {e0} * {e0} + {e0}
        ¦ t = 0.0;for h in range(m):;    t += a[{i}, h] * a[h % n, {j}] / m
        ¦ t = {e0};for h in range(n):;    t += a[h, j] * b[h] / n
        ¦ t = c;for g in range(n // 2):;    for h in range(m - 3):;        t += a[g, h] * {far} / n
        ¦ t = c;for g in range(-1, 2):;    for h in range(-1, 2):;        t += a[{near}] * {e0} / 9
        """,
    "far": "a[i // 2 + g, j % 3 + h] ¦ a[min(i + g, n - 1), h + 1] ¦ a[i - g, j - h] ¦ a[g, j]",
    "near": """(i + g) % n, (j + h) % m ¦ min(max(i + g, 0), n - 1), min(max(j + h, 0), m - 1)
        ¦ i - abs(g), h""",
    "store": """if {red}:;    out[i, j] {+=} math.sin({black} * t + {black} - {black})
        ¦ out[i, j] = {t} ¦ out[i, j] {+=} {t} ¦ out[i, j] = math.sin(out[i, j] * t)
        ¦ out[{i}, {j}] += t / n ¦ if {test}:;    out[i, j] {+=} {t}
        ¦ out[-1 - i, j - 1] {+=} {t}""",
    "red": "(i + j) % 2 and 0 < i < n - 1 and 0 < j < m - 1",
    "black": "out[i - 1, j] ¦ out[i + 1, j] ¦ out[i, j - 1] ¦ out[i, j + 1] ¦ out[i, j]",
    "t": _LINE["t"],
}
_ROWS = {
    "i": "i ¦ i ¦ i - 1 ¦ (i + 1) % n ¦ k[i] ¦ 0",
    "test": "{e0} > {e0} ¦ i % 2",
    "e0": "a[{i}, 0] ¦ a[{i}, -1] ¦ b[{i}] ¦ c ¦ a[{i}].mean()",
    "work": """t = np.sin(a[{i}] * {e}) ¦ t = a[{i}] - a[{i}, ::-1] * {e0}
        ¦ t = np.zeros(m);for j in range(n):;    d = a[j] - a[i];    t += d * b[j] / (n + d @ d)
        ¦ t = a[{i}].copy();for j in range(1, m):;    t[j] = math.sin(t[j] * t[j - 1] + {e0})""",
    "store": """out[i] {+=} t ¦ out[k[i]] += t / n ¦ out[i, 1:] {+=} np.sin(out[i, :-1] * t[1:])
        ¦ for j in range(m):;    out[i, j] {+=} np.tanh(out[i, j - 1] * t[j])
        ¦ out[i, :3] = np.cross(out[i, :3], t[:3])
        ¦ out[i, 0], out[i, 1] = out[i, 1] * t[0], out[i, 0]
        ¦ for j in range(m):;    for h in range(m):;        out[i, j] += b[h] * a[i, j - h] / m
        ¦ out[i, k[i] % m] {+=} t[1];out[i, 1] *= t[2]""",
}
_ALONG = "(out, a, b, c, k):;i, n = tr.index(), len(a);{work};"
_PRANGE = "(a, b, c, k):;out, total, n = np.cos(b), 0.5, len(a);for i in tr.prange(n):;{iteration};"
# For each symbol that stands for a new function: its decorator, its grammar and its form.
FUNCTIONS = {
    "kernel": ("@tr.kernel", _LINE, _ALONG + "{store}"),
    "filler": ("@tr.kernel", _LINE, _ALONG + "out[i] = {t}"),
    "grid": (
        "@tr.kernel",
        _GRID,
        "(out, a, b, c):;(i, j), (n, m) = tr.index(), a.shape;{work};{store}",
    ),
    "rows": (
        "@tr.kernel",
        _ROWS,
        "(out, a, b, c, k):;i, (n, m) = tr.index(), a.shape;{work};{store}",
    ),
    "parallel": ("@tr.jit", _LINE | {"iteration": "{work};{store}"}, _PRANGE + "return out"),
    "reduction": ("@tr.jit", _LINE | {"iteration": "{work};{fold}"}, _PRANGE + "return total"),
}
LIBRARY = {
    "Body": """\
class Body:
    def __init__(self, place, speed):
        self.place, self.speed = place, speed
    def kick(self, by):
        self.speed += math.sin(by * self.place)
        self.place = np.tanh(self.place + self.speed)
        return self.speed""",
    "scale": """\
def scale(row, by):
    row *= math.cos(by * row[0])
    return row[-1]""",
    "nested": """\
def nested(x, depth):
    return x if depth == 0 else math.sin(nested(x * 0.9, depth - 1) + x) * x""",
    "decaying": """\
def decaying(x, count):
    for _ in range(count):
        yield x
        x = 0.9 * math.sin(x)""",
}
OF_GRADIENTS = (
    """\
def f(x, y, v, n, m):
    by_x, by_y, by_v = tr.grad(inner, (0, 1, 2))(x, y, v, n, m)
    return by_x * y + math.sin(by_y) + by_v @ v
""",
    """\
def f(x, y, A, B, w, c, k, steps):
    by_x, by_A, by_c = tr.grad(inner, (0, 2, 5))(x, y, A, B, w, c, k, steps)
    return by_x @ y + np.sin(by_A).sum() + by_c * c
""",
)
# What the calls in `calls.py` take, and a number that depends on all the floats in a result.
OPERANDS = {
    "F": "np.asfortranarray(A * B)",
    "S": "A[:5, :5] + 3 * np.eye(5)",
    "T": "np.stack((A, B, A * B))",
    "s": "np.sort(x)",
    "j": "k % 5",
    "m": "y > 0",
    "M": "B > 0",
    "n": "len(k) // len(x) + 1",
}
WEIGHT = """\
def weight(result):
    if result is None:
        return 0.0
    if isinstance(result, (tuple, list)):
        return sum(weight(part) for part in result)
    flat = np.ravel(result)
    return np.sin(flat.real + 0.5 * flat.imag + np.arange(len(flat))).sum()
"""
