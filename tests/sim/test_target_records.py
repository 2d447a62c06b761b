"""The simulator's targets are those that kernels are chosen for."""

from ctypes import byref, c_int

from sim import hip

from ckconv_ort.kernels.targets import find_target

# Values of hipDeviceAttribute_t.
MULTIPROCESSORS, SHARED_BYTES, WAVE_SIZE, UNIT_THREADS = 63, 74, 87, 57


def attribute(number, device):
    value = c_int()
    hip.call("hipDeviceGetAttribute", byref(value), number, device)
    return value.value


def test_each_device_reports_the_facts_of_its_record():
    count = c_int()
    hip.call("hipGetDeviceCount", byref(count))
    assert count.value == len(hip.TARGETS)
    for device, target in enumerate(map(find_target, hip.TARGETS)):
        facts = {
            MULTIPROCESSORS: target.multiprocessors,
            SHARED_BYTES: target.shared_bytes,
            WAVE_SIZE: target.wave_size,
            UNIT_THREADS: target.unit_threads * target.units_per_multiprocessor,
        }
        assert {number: attribute(number, device) for number in facts} == facts, target
