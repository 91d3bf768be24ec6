"""A real Dask cluster on this machine, driven by functions whose source no worker has."""

import pytest
from projects import Project

from treadle import ode

DRIVER = """
import linecache, math, signal
from distributed import Client, LocalCluster
from treadle import ode
from treadle.interp import Interpolator

CELL = '''
def decay(t, y, rate, table):
    return -rate * table(t) * y
def noise(t, y, rate, table):
    return 0.1 * y
'''

if __name__ == "__main__":
    linecache.cache["<cell>"] = (len(CELL), None, CELL.splitlines(True), "<cell>")
    exec(compile(CELL, "<cell>", "exec"))
    rates, table = np.linspace(0, 1, 3000), Interpolator([0.0, 2.0, 4.0])
    rates[7] = math.nan
    problem = ((0, 1), [1.0], rates, (table,))
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        workers, y, visits = client.run(os.getpid), np.zeros(3000), np.zeros(3000)

        def sink(rows, part):
            if not visits.any():
                busy = max(workers, key=lambda name: len(client.processing()[name]))
                os.kill(workers[busy], signal.SIGKILL)
            y[rows] = part.y[:, 0]
            visits[rows] += 1

        options = {"client": client, "dt": 0.01, "batch": 100}
        sol = ode.solve(decay, *problem, sink=sink, statistics=True, **options)
        assert set(workers) - set(client.nthreads())
        assert (visits == 1).all() and sol.failures == 1
        np.testing.assert_allclose(y, np.exp(-rates), rtol=1e-10)
        np.testing.assert_allclose(sol.statistics.variance, np.nanvar(y), rtol=1e-12)

        spread = ode.solve_sde(decay, noise, *problem, dt=0.01, seed=1, client=client)
        here = ode.solve_sde(decay, noise, *problem, dt=0.01, seed=1)
        np.testing.assert_allclose(spread.y, here.y, rtol=1e-12)
        np.testing.assert_array_equal(spread.status, here.status)
    print("complete")
"""


@pytest.mark.exhaustive
def test_a_worker_that_is_killed_loses_no_trajectory(tmp_path):
    pytest.importorskip("distributed")
    project = Project(tmp_path)
    project.write("main.py", DRIVER)
    assert project.run() == "complete"
    assert "1 of 3,000 trajectories failed: 1 met NaN" in project.errors


def test_what_is_not_a_client():
    with pytest.raises(TypeError, match="client must be a dask.distributed.Client, not str"):
        ode.solve(lambda t, y, p: y, (0, 1), [1.0], client="cluster")
