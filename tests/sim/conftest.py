import pytest
from sim.hip import TARGETS, use_target


@pytest.fixture(autouse=True)
def _first_device():
    use_target(TARGETS[0])
    yield
    use_target(TARGETS[0])


@pytest.fixture(params=TARGETS)
def target(request):
    use_target(request.param)
    return request.param
