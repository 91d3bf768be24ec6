"""Batches, output functions, statistics, progress, interruption, and several devices at once."""

import math
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from hardware import ASKED_TARGET
from projects import Project

import treadle as tr
from treadle import ode
from treadle.ode import placements, scheduling
from treadle.ode.scheduling import History, Lane, Queue
from treadle.tensor.placement import HOST, Placement

TIMES = np.linspace(0, 1, 5)
RATES = np.linspace(0.1, 3, 1000)
EXACT = np.exp(-np.multiply.outer(np.outer(RATES, TIMES), [1, 2]))


def decay(t, y, rate):
    return -rate * y[0], -2 * rate * y[1]


def halved(t, y, rate):
    return y[0] - 0.5


def solve(rates=RATES, **options):
    usual = {"t_eval": TIMES, "rtol": 1e-9, "events": ode.Event(halved, keep=1)}
    return ode.solve(decay, (0, 1), [1, 1], rates, **usual, **options)


def check(sol):
    np.testing.assert_allclose(sol.y, EXACT, rtol=1e-7)
    halves = math.log(2) / RATES
    np.testing.assert_allclose(sol.events[0].t[:, 0], np.where(halves < 1, halves, np.nan), 1e-7)
    assert sol.success.all() and (sol.t == 1).all()


@pytest.mark.slow
def test_batches_change_nothing(place):
    whole, split = solve(device=place), solve(device=place, batch=77)
    check(whole)
    for name in ("y", "t", "status", "steps", "rejected"):
        np.testing.assert_array_equal(getattr(split, name), getattr(whole, name))


def test_results_lie_where_the_inputs_lay(gpu):
    rates = tr.to(RATES, gpu)
    for device in (None, "cpu", [gpu, "cpu"]):
        sol = solve(rates, device=device, batch=300)
        assert isinstance(sol.y, tr.Array) and isinstance(sol.events[0].t, tr.Array)
        check(tr.to(sol, "cpu"))
    with pytest.raises(ValueError, match="y0 is on cpu, but other arrays are on cuda:0"):
        ode.solve(decay, (0, 1), np.ones((1000, 2)), rates)
    torch = pytest.importorskip("torch")
    sol = solve(torch.tensor(RATES, device="cuda"), batch=300)
    np.testing.assert_allclose(sol.y.cpu().numpy(), EXACT, rtol=1e-7)


@pytest.mark.slow
def test_output_functions(device):
    def summary(t, y, rate):
        return sum(y[n, 0] * t[n] for n in range(len(t))), rate

    rates = np.append(RATES, math.nan)
    with pytest.warns(ode.FailureWarning, match="1 of 1,001"):
        sol = solve(rates, output=summary, batch=400, device=device)
    np.testing.assert_allclose(sol.y[:-1], np.c_[EXACT[..., 0] @ TIMES, RATES], rtol=1e-7)
    assert np.isnan(sol.y[-1]).all()
    sol = ode.solve(decay, (0, 1), [1, 1], RATES, dt=0.01, output=halved, device=device)
    np.testing.assert_allclose(sol.y, EXACT[:, -1, 0] - 0.5, atol=1e-9)


def test_statistics_leave_out_what_was_not_reached(device):
    with pytest.warns(ode.FailureWarning):
        sol = solve(np.append(RATES, math.nan), statistics=True, batch=300, device=device)
    count, mean, variance, least, greatest = sol.statistics
    assert sol.y is None and sol.failures == 1 and count[:, 0].tolist() == [1001] + [1000] * 4
    np.testing.assert_allclose([mean, variance], [EXACT.mean(0), EXACT.var(0)], rtol=1e-7)
    np.testing.assert_allclose([least, greatest], [EXACT.min(0), EXACT.max(0)], rtol=1e-7)
    assert np.isnan(solve(RATES[:0], statistics=True, device=device).statistics.mean).all()


def test_a_sink_gets_every_batch_and_memory_holds_only_a_few(place):
    y = np.zeros_like(EXACT)
    sol = solve(sink=lambda rows, part: y.__setitem__(rows, part.y), batch=64, device=place)
    np.testing.assert_allclose(y, EXACT, rtol=1e-7)
    assert sol.y is None
    many, seen = np.linspace(0.1, 3, 100_000), []
    tracemalloc.start()
    solve(many, sink=lambda rows, part: seen.append(len(part.y)), batch=1000, device=place)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(seen) == len(many) and peak < len(many) * EXACT[0].nbytes / 4


def test_the_progress_bar(capsys):
    pytest.importorskip("tqdm")
    solve(batch=300)
    assert capsys.readouterr().err == ""
    solve(batch=300, progress=True)
    assert "1.00k/1.00k" in capsys.readouterr().err


@pytest.fixture(params=["two lanes", "GPU and CPU"])
def together(request, monkeypatch):
    """Options for a solve on several devices, and the list of the devices that take batches."""
    used, solve_batch = [], scheduling.solve_batch

    def noted(*args):
        used.append((args[3], threading.get_ident()))
        return solve_batch(*args)

    monkeypatch.setattr(scheduling, "solve_batch", noted)
    monkeypatch.setattr(scheduling, "_HEAD_START", 1e-9)
    monkeypatch.setattr(scheduling, "_HISTORIES", {})
    if request.param == "two lanes":
        monkeypatch.setattr(placements, "chosen", lambda device: [HOST, Placement("cpu", "twin")])
    else:
        request.getfixturevalue("gpu")
    return {"device": ["cuda", "cpu"], "batch": 20}, used


def test_devices_share_one_queue(together):
    options, used = together
    check(solve(**options))
    assert len({place for place, _ in used}) == 2
    assert threading.get_ident() not in {thread for _, thread in used}
    sol = solve(statistics=True, output=lambda t, y, rate: y[-1, 1], **options)
    assert sol.statistics.variance == pytest.approx(EXACT[:, -1, 1].var(), rel=1e-7)


def test_ctrl_c_stops_the_handing_out(together):
    options, used = together
    with pytest.raises(KeyboardInterrupt):
        solve(sink=lambda rows, part: signal.raise_signal(signal.SIGINT), **options)
    assert len(used) <= 4
    assert not [thread for thread in threading.enumerate() if "treadle-ode" in thread.name]


GPU = Placement("cuda:0")


def simulated(queue, speeds, latency=0, in_turn=True):
    """The seconds that devices of these speeds take. No batch on a GPU is quicker than `latency`.

    A device works on its batches in turn, or on all of them side by side.
    """
    now, work, earliest, taken = 0.0, {}, {}, []
    while work or queue.taken < queue.count:
        for lane in queue.lanes:
            if lane not in work and (rows := queue.take(lane, now)):
                work[lane], earliest[lane] = len(rows), now + latency * lane.placement.is_gpu
                taken.append(rows)
        rates = {}
        for place, speed in speeds.items():
            own = [x for x in work if x.placement == place and work[x] > 1e-3]
            rates |= (
                dict.fromkeys(own[:1], speed) if in_turn else {x: speed / len(own) for x in own}
            )
        step = min(
            work[x] / rates[x] if x in rates else earliest[x] - now
            for x in work
            if x in rates or work[x] <= 1e-3
        )
        now += step
        for lane in [*work]:
            work[lane] -= step * rates.get(lane, 0)
            if work[lane] <= 1e-3 and now >= earliest[lane] - 1e-12:
                del work[lane]
                queue.finish(lane, now)
    assert [rows.start for rows in taken] + [queue.count] == [0] + [rows.stop for rows in taken]
    return now


def pair(on_gpu, on_cpu):
    return [Lane(GPU, on_gpu, 2**24) for _ in range(3)] + [Lane(HOST, on_cpu, 2**24)]


@pytest.mark.parametrize("in_turn", [True, False])
@pytest.mark.parametrize("cpu_speed", [1e4, 1e6, 3e7, 1e8])
@pytest.mark.parametrize("count", [10**6, 10**7, 10**9])
def test_a_slow_device_never_holds_up_a_fast_one(cpu_speed, count, in_turn):
    """With a simulated clock, and devices that need no fraction to be told their share."""
    now = simulated(Queue(count, pair(2**17, 16)), {GPU: 1e8, HOST: cpu_speed}, 0, in_turn)
    assert now <= 1.02 * count / 1e8
    assert now <= 1.02 * count / (1e8 + cpu_speed) + 0.1


@pytest.mark.parametrize(("cpu_speed", "drag"), [(1e6, 1), (1e7, 0.85), (3e7, 1), (1e8, 1)])
@pytest.mark.parametrize("seconds", [0.02, 1])
def test_a_repeated_solve_uses_the_cpu_only_if_it_pays(cpu_speed, drag, seconds):
    """`drag` is what is left of the GPU's speed beside the CPU."""
    history, count = History(), int(seconds * 1e8)
    for _ in range(8):
        queue = history.queue(count, pair(2**17, 1024))
        now = simulated(queue, {GPU: 1e8 * drag ** len(queue.helpers), HOST: cpu_speed})
        history.note(queue, now)
    assert now <= 1.001 * seconds
    assert cpu_speed < 3e7 or now <= 1.03 * count / (1e8 + cpu_speed)


@pytest.mark.parametrize("in_turn", [True, False])
@pytest.mark.parametrize("drift", [0.9, 1, 1.1])
def test_a_gpu_is_not_given_the_last_few_long_trajectories(drift, in_turn):
    history = History()
    for call in range(8):
        queue, speeds = (
            history.queue(8192, pair(4096, 32)),
            {GPU: 6e4, HOST: 1e4 * drift ** (call % 2)},
        )
        history.note(queue, now := simulated(queue, speeds, 0.015, in_turn))
    assert now <= 1.03 * 8192 / sum(speeds.values())


BUNDLED = """
from treadle import ode

rates = np.linspace(1, 2, 5000)
options = {"t_eval": [0.5, 1], "dt": 0.01, "method": "rk4"}
device = os.environ["DEVICE"]
for p, named in ((tr.to(rates, device), None), (rates, [device, "cpu"])):
    sol = ode.solve(lambda t, y, p: -p * y, (0, 1), [1.0], p, device=named, batch=900, **options)
    assert np.allclose(tr.to(sol.y, "cpu")[:, 1, 0], np.exp(-rates))
print(tr.stats().compiled)
"""


@pytest.mark.slow
def test_a_bundle_built_without_a_gpu_serves_a_solve(tmp_path, place):
    project = Project(tmp_path, "cuda")
    project.write("main.py", BUNDLED)
    targets = (
        "--target",
        "cpu",
        "--target",
        "cuda:sm_75,sm_90" if place == "cuda" else "cuda:sm_90",
        *ASKED_TARGET,
    )
    project.treadle("precompile", "main.py", *targets, "-o", "app.bundle", CUDA_VISIBLE_DEVICES="")
    strict = {"TREADLE_BUNDLE": "app.bundle", "TREADLE_NO_COMPILE": "1", "DEVICE": place}
    assert project.run(TREADLE_CACHE_DIR=str(tmp_path / "empty"), **strict) == "0"


def test_the_mean_of_an_infinite_output(place):
    p = np.array([[1, 1, np.inf, 1], [np.inf, -np.inf, -np.inf, 2], [3, 3, 3, 3]])
    options = {"dt": 1, "output": lambda t, y, p: p, "statistics": True, "device": place}
    sol = ode.solve(lambda t, y, p: 0.0, (0, 1), [0], p, **options)
    np.testing.assert_allclose(sol.statistics.mean, [np.inf, -np.inf, np.nan, 2])
