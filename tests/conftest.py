"""The `device` fixture: a test that takes it runs once for each back end."""

import pytest


@pytest.fixture(params=["cpu", "sim", "cuda", "hip"])
def device(request):
    from support.devices import require

    require(request.param)
    return request.param
