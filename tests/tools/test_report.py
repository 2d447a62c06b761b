"""`ckconv report`, the one command for a GPU's owner."""

import getpass
import json
import os
import re
import signal
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ckconv_ort import dispatch
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.runtime.choice import resolve_device
from ckconv_ort.tools import report
from ckconv_ort.tools.report import cases as report_cases
from ckconv_ort.tools.report.system import without_private

SOME = ("check/3d-bf16/forward", "check/transposed", "check/2d-uint8/forward")
SOME += ("yardstick/ck-stage2/forward",)


def run(ckconv, path, device, *only, status=0):
    patterns = [word for pattern in only for word in ("--only", pattern)]
    actual, out, err = ckconv("report", "--device", device, "-o", path, "--json", *patterns)
    assert actual == status, out + err
    return json.loads(out), path.read_text()


def check(fields, text, device):
    cases = fields["cases"]
    assert f"PASSED: {len(cases)} of {len(cases)} cases passed" in text
    assert all(re.search(rf"^{name} +ok +(\d\.\de[-+]|[01] step)", text, re.M) for name in cases)
    assert resolve_device(device).name in text and np.__version__ in text
    assert ("shrunk" in text) == ("shrunk" in fields.get("note", "")) == (device == "sim")
    timed = {name for name, case in cases.items() if "mean_ms" in case}
    assert timed == {name for name in cases if name.startswith("yardstick") and device != "sim"}
    assert not re.search(r"(?<!\w)/\w", text) and socket.gethostname() not in text


def test_some_cases(ckconv, device, tmp_path):
    fields, text = run(ckconv, tmp_path / "report.txt", device, *SOME)
    assert tuple(fields["cases"]) == SOME
    check(fields, text, device)
    assert ("driver" in fields["system"]) == (device != "cpu")


@pytest.mark.full
@pytest.mark.by_hand
def test_all_cases(ckconv, device, tmp_path):
    fields, text = run(ckconv, tmp_path / "report.txt", device, *["check"] * (device == "cpu"))
    check(fields, text, device)
    assert sum(name.startswith("yardstick") for name in fields["cases"]) in (0, 23 * 3)
    launches = fields["cases"]["check/network"]["launches"]
    assert bool(launches["cpu"]) == (device == "cpu")


def test_every_check_passes_on_the_cpu():
    cpu = resolve_device("cpu")
    checks = [case for case in report_cases.cases_for(cpu) if case.name.startswith("check")]
    assert len(checks) == 31
    assert [case.name for case in checks if "failure" in case.run(cpu)] == []


def test_a_case_fails_when_its_bits_change(monkeypatch):
    output, calls = Trial.output, []

    def racy(trial, candidate):
        calls.append(result := output(trial, candidate))
        result.view(np.uint16).flat[0] ^= len(calls) % 2
        return result

    monkeypatch.setattr(Trial, "output", racy)
    layer = dispatch.convolution(in_channels=8, out_channels=8, image=(8,), filter=3)
    outcome = report_cases.Convolution("racy", layer).run(resolve_device("cpu"))
    assert outcome["failure"] == "two runs gave different bits"


def case(name, action):
    return SimpleNamespace(name=name, kernels=lambda _: set(), run=action)


def test_it_survives_any_failure_and_keeps_what_it_has(ckconv, tmp_path, monkeypatch):
    path = tmp_path / "report.txt"
    secret = f"{Path.home()}/my project/k.hsaco"

    def refuse(_):
        raise OSError(f"cannot load {secret}")

    cases = [
        case("refused", refuse),
        case("crash", lambda _: os.kill(os.getpid(), signal.SIGKILL)),
        case("last", lambda _: {"error": 0.0, "problem": path.read_text().split("\n\n")[2]}),
    ]
    monkeypatch.setattr(report, "cases_for", lambda *_: cases)
    fields, text = run(ckconv, path, "cpu", status=1)
    refused, crash, last = fields["cases"].values()
    assert refused["failure"] == "OSError: cannot load <folder>/k.hsaco"
    assert crash["failure"] == "its process was killed, most likely as the system ran out of memory"
    assert last["problem"] == "FAILED: 0 of 3 cases passed, and 1 have not run"
    assert "FAILED: 1 of 3 cases passed\n" in text and "crash: its process was" in text


def test_a_case_that_hangs_is_ended(ckconv, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "cases_for", lambda *_: [case("hang", lambda _: time.sleep(999))])
    status, out, _ = ckconv("report", "--device", "cpu", "-o", tmp_path / "r", "--timeout", 0.1)
    assert status == 1 and "hang: it had not ended after 0.1 s" in out


def test_messages_lose_what_is_private(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ann Lee")
    monkeypatch.setattr(getpass, "getuser", lambda: "ann")
    monkeypatch.setattr(socket, "gethostname", lambda: "lab-7")
    message = (
        "/opt/acme/bin/clang failed for ann on lab-7: '/home/Ann Lee/secret plan/k.h', "
        "/home/Ann Lee, https://ann:pw@pypi.acme.test/simple and 3/4 cannot"
    )
    assert without_private(message) == (
        "<folder>/clang failed for <user> on <host>: '<folder>/k.h', "
        "<folder>, <address> and 3/4 cannot"
    )


@pytest.mark.parametrize("host", ["lab-7", "lab-7.acme.test"])
def test_a_host_is_hidden_with_its_domain_and_without(host, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    assert without_private("[lab-7:41] on lab-7.acme.test.") == "[<host>:41] on <host>."


def test_bad_input_is_refused_and_no_other_file_is_lost(ckconv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    refusals = {
        "--device cpu -o notes.txt": "notes.txt is not a report",
        "--device cpu -o absent/report.txt": "cannot write absent/report.txt",
        "--device cpu --only chekc": "no case matches 'chekc'",
    }
    if resolve_device("auto").kind == "cpu":
        refusals[""] = "found no GPU that can be used"
    for arguments, reason in refusals.items():
        status, _, err = ckconv("report", *arguments.split())
        assert status == 2 and reason in err
    assert [*Path().iterdir()] == [Path("notes.txt")] and Path("notes.txt").read_text() == "mine"
