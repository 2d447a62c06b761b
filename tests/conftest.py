"""Fixtures for all tests. One that takes `device` runs once for each back end."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _no_tuning_results(tmp_path_factory):
    """Those of the user would change which kernels the tests get."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CKCONV_TUNING_DB", str(tmp_path_factory.mktemp("tuning") / "none.json"))
        yield


@pytest.fixture(params=["cpu", "sim", "cuda", "hip"])
def device(request):
    from support.devices import require

    require(request.param)
    return request.param


@pytest.fixture
def ckconv(capfd):
    """Runs the command, and gives its status, its output and its errors."""
    from ckconv_ort.cli import main

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run
