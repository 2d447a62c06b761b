import pytest

from ckconv_ort.cli import main


@pytest.fixture
def ckconv(capfd):
    """Runs the command, and gives its status, its output and its errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run
