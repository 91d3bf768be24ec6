import pytest
from hardware import ASKED

from treadle.backends.opencl import device as platform
from treadle.backends.opencl import driver


@pytest.fixture(scope="session")
def opencl():
    if not ASKED.startswith("opencl"):
        pytest.skip("needs TREADLE_TEST_DEVICE=opencl")
    return platform.open_device(int(ASKED.partition(":")[2] or 0))


@pytest.fixture(scope="session")
def apple(opencl):
    """The name of the same hardware under Apple's limits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(driver.PROFILE, "apple")
        return platform.device_in(driver.api().Context([opencl.hardware]), None).name


@pytest.fixture(params=["own limits", "Apple's limits"])
def either(request, opencl, apple):
    return opencl.name if request.param == "own limits" else apple
