"""Our declarations of ONNX Runtime, HIP and CUDA, compiled beside the official headers."""

import re
import subprocess

import pytest
from runtime import outside

from ckconv_ort import get_library_path
from ckconv_ort.base.paths import installed

CSRC = outside.ROOT / "csrc"

# Two types agree if they are passed alike and point to the same thing. `Official` maps each of
# our structs to the vendor's, and an enum counts as an int.
PRELUDE = """
#include <cstddef>
#include <cstdlib>
#include <type_traits>
template <class T> struct Official { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> using Plain = typename Official<T>::type;
template <class T> struct Official<T*> { using type = Plain<T>*; };
template <class T> struct Official<const T> { using type = const Plain<T>; };
template <class R, class... A> struct Official<R(A...)> { using type = Plain<R>(Plain<A>...); };
template <class R, class... A> struct Official<R(A...) noexcept> : Official<R(A...)> {};
#define MEANS(ours, theirs) template <> struct Official<ours> { using type = theirs; };
#define AGREE(...) static_assert(Agree<__VA_ARGS__>);
template <class A, class B> constexpr bool Agree = std::is_same_v<Plain<A>, Plain<B>>;
"""


def constants(header):
    """Each constant whose comment is its official names, with those names."""
    found = re.findall(r"^// (\w+)(?: (\w+))?\nconstexpr \w+ (k\w+) =", header, re.MULTILINE)
    versions = len(re.findall(r"constexpr \w+ k\w+ApiVersion", header))
    assert len(found) + versions == len(re.findall(r"^constexpr \w+ k", header, re.MULTILINE))
    return [(ours, official) for *names, ours in found for official in names if official]


def structs(header):
    """Each struct's fields, with whether the field is only a placeholder."""
    found = {}
    for name, body in re.findall(
        r"^struct (?:alignas\(8\) )?(\w+) \{\n(.*?)^\};", header, re.M | re.S
    ):
        fields = [field.strip() for field in body.split(";")[:-1]]
        names = (re.search(r"\(\*(\w+)\)|(\w+)(?:\[\d+\])?$", field) for field in fields)
        found[name] = [
            (m[1] or m[2], f == f"void* {m[2]}") for m, f in zip(names, fields, strict=True)
        ]
    found.pop("Slot", None)
    return found


def field_checks(ours, official, fields):
    yield f"static_assert(sizeof({ours}) == sizeof({official}));"
    yield f"static_assert(alignof({ours}) == alignof({official}));"
    for field, is_placeholder in fields:
        yield f"static_assert(offsetof({ours}, {field}) == offsetof({official}, {field}));"
        if not is_placeholder:
            yield f"AGREE(decltype({ours}::{field}), decltype({official}::{field}))"


def assert_holds(folder, includes, lines, values, *flags):
    """`lines` must compile, and each pair in `values` must be equal."""
    # Some of the constants are pointers, which only a run can compare.
    unequal = [f'if ((long) {a} != (long) {b}) std::puts("{a}");' for a, b in values]
    source = [*includes, "#include <cstdio>", PRELUDE, *lines, "int main() {", *unequal, "}"]
    (folder / "check.cc").write_text("\n".join(source))
    built = outside.compile_cxx("-I", CSRC, *flags, folder / "check.cc", "-o", folder / "check")
    assert built.returncode == 0, built.stderr[:4000]
    assert subprocess.check_output([folder / "check"], text=True) == ""


def test_onnx_runtime(tmp_path):
    header = (CSRC / "ort/abi.h").read_text() + (CSRC / "ort/plugin/abi.h").read_text()
    ours = structs(header)
    lines = ["namespace ort = ckconv::ort;", *(f"MEANS(ort::{name}, Ort{name})" for name in ours)]
    for name, fields in ours.items():
        lines += field_checks(f"ort::{name}", f"Ort{name}", fields)
    slots = 0
    for space, body in re.findall(r"^namespace (\w*api) \{(.*?)^\}", header, re.M | re.S):
        table = {"api": "OrtApi", "ep_api": "OrtEpApi"}[space]
        for name in re.findall(r"^constexpr [^;]*?(\w+);", body, re.MULTILINE):
            slot = f"decltype(ort::{space}::{name})"
            lines.append(
                f"static_assert({slot}::index * sizeof(void*) == offsetof({table}, {name}));"
            )
            lines.append(f"AGREE({slot}::Function, decltype({table}::{name}))")
            slots += 1
    assert slots == len(re.findall(r"constexpr (Plain|Fallible)<", header)) > 0
    values = [(f"ort::{name}", official) for name, official in constants(header)]
    includes = ["#include <onnxruntime_c_api.h>", '#include "ort/plugin/abi.h"']
    values.append(("ort::kPluginApiVersion", "ORT_API_VERSION"))
    assert_holds(tmp_path, includes, lines, values, "-I", outside.runtime_headers())


def assert_compiles(folder, lines, *flags):
    (folder / "check.cc").write_text("\n".join(lines))
    built = outside.compile_cxx("-I", CSRC, "-fsyntax-only", *flags, folder / "check.cc")
    assert built.returncode == 0, built.stderr[:4000]


def test_the_entry_points_that_the_runtime_calls(tmp_path):
    lines = [
        "#include <onnxruntime_c_api.h>",
        '#include "ort/exports.cc"',
        PRELUDE,
        "MEANS(ort::ApiBase, OrtApiBase) MEANS(ort::EpFactory, OrtEpFactory)",
        "AGREE(decltype(&RegisterCustomOps), RegisterCustomOpsFn)",
        "AGREE(decltype(&CreateEpFactories), CreateEpApiFactoriesFn)",
        "AGREE(decltype(&ReleaseEpFactory), ReleaseEpApiFactoryFn)",
    ]
    assert_compiles(tmp_path, lines, "-I", outside.runtime_headers())


def test_the_simulators_calls_and_statuses(tmp_path):
    """It takes every handle as a void*, so here any two pointers agree."""
    source = "".join(path.read_text() for path in (CSRC / "sim/hip").glob("*.cc"))
    calls = re.findall(r"CKCONV_SIM_EXPORT ([^(]+?) (hip\w+)(\([^)]*\))", source)
    exported = outside.run("nm", "--dynamic", "--defined-only", installed("lib/libckconv_sim.so"))
    assert {name for _, name, _ in calls} == set(re.findall(r" (hip\w+)", exported))
    statuses = re.findall(r"^  (\w+) = [1-9]", (CSRC / "sim/status.h").read_text(), re.MULTILINE)
    assert "Unknown" in statuses
    lines = [
        "#include <hip/hip_runtime_api.h>",
        '#include "sim/status.h"',
        PRELUDE.replace("using type = Plain<T>*;", "using type = void*;"),
        "using ckconv::sim::Status;",
        *(f"AGREE({result}{parameters}, decltype({name}))" for result, name, parameters in calls),
        *(f"static_assert(int(Status::{name}) == hipError{name});" for name in statuses),
    ]
    flags = "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"
    assert_compiles(tmp_path, lines, "-I", outside.vendor_headers("amd"), *flags)


HIP = """
MEANS(OpaqueStream, ihipStream_t) MEANS(OpaqueModule, ihipModule_t)
MEANS(OpaqueFunction, ihipModuleSymbol_t) MEANS(HipDeviceProperties, hipDeviceProp_tR0600)
MEANS(OpaqueEvent, ihipEvent_t) MEANS(OpaqueGraph, ihipGraph) MEANS(OpaqueGraphExec, hipGraphExec)
MEANS(OpaqueGraphNode, hipGraphNode) MEANS(HipKernelNode, hipKernelNodeParams)
MEANS(HipExtent, dim3)
// HIP is not consistent about which source addresses are const.
template <> struct Official<const void*> { using type = void*; };
#define SHARED(name, hip, cuda, ...) AGREE(int(__VA_ARGS__), decltype(hip))
CKCONV_SHARED_CALLS(SHARED) CKCONV_TIMING_CALLS(SHARED) CKCONV_HIP_CALLS(OWN)
"""

CUDA = """
MEANS(OpaqueStream, CUstream_st) MEANS(OpaqueModule, CUmod_st)
MEANS(OpaqueFunction, CUfunc_st) MEANS(OpaqueContext, CUctx_st)
MEANS(OpaqueEvent, CUevent_st) MEANS(OpaqueGraph, CUgraph_st) MEANS(OpaqueGraphExec, CUgraphExec_st)
MEANS(OpaqueGraphNode, CUgraphNode_st) MEANS(CudaKernelNode, CUDA_KERNEL_NODE_PARAMS_v2)
MEANS(CudaLaunch, CUlaunchConfig) MEANS(CudaLaunchAttribute, CUlaunchAttribute)
MEANS(CudaEdge, CUgraphEdgeData)
using Value = CUlaunchAttributeValue;
MEANS(Value, decltype(Value::programmaticStreamSerializationAllowed))
static_assert(sizeof(CUdeviceptr) == sizeof(void*));
MEANS(CUdeviceptr, void*)
template <> struct Official<const void*> { using type = void*; };
#define SHARED(name, hip, cuda, ...) AGREE(int(__VA_ARGS__), decltype(cuda))
CKCONV_SHARED_CALLS(SHARED) CKCONV_TIMING_CALLS(SHARED) CKCONV_CUDA_CALLS(OWN)
CKCONV_CUDA_OVERLAP_CALLS(OWN)
// A name that the header redirects is an older version of the call.
#define TEXT(name) #name
#define CURRENT(name, ...) static_assert(sizeof(#name) == sizeof(TEXT(name)));
#define SHARED_CURRENT(name, hip, cuda, ...) static_assert(sizeof(#cuda) == sizeof(TEXT(cuda)));
#undef cuEventElapsedTime  // The older one is meant.
CKCONV_SHARED_CALLS(SHARED_CURRENT) CKCONV_TIMING_CALLS(SHARED_CURRENT) CKCONV_CUDA_CALLS(CURRENT)
CKCONV_CUDA_OVERLAP_CALLS(CURRENT)
"""
OFFICIAL_STRUCTS = {
    "amd": {
        "HipDeviceProperties": "hipDeviceProp_tR0600",
        "HipExtent": "dim3",
        "HipKernelNode": "hipKernelNodeParams",
    },
    "nvidia": {
        "CudaLaunchAttribute": "CUlaunchAttribute",
        "CudaLaunch": "CUlaunchConfig",
        "CudaKernelNode": "CUDA_KERNEL_NODE_PARAMS_v2",
        "CudaEdge": "CUgraphEdgeData",
    },
}


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_drivers(tmp_path, vendor):
    header = outside.DRIVER_ABI.read_text()
    lines = [
        "using namespace ckconv::gpu;",
        "#define OWN(name, Result, ...) AGREE(Result(__VA_ARGS__), decltype(name))",
    ]
    if vendor == "amd":
        lines.append(HIP)
        include, prefix = "hip/hip_runtime_api.h", "HIP"
    else:
        lines.append(CUDA)
        include, prefix = "cuda.h", "CU"
    assert structs(header).keys() == set().union(*OFFICIAL_STRUCTS.values())
    for ours, official in OFFICIAL_STRUCTS[vendor].items():
        fields = [field for field in structs(header)[ours] if not field[0].startswith("unused")]
        lines += field_checks(ours, official, fields)
    values = [pair for pair in constants(header) if pair[1].upper().startswith(prefix)]
    includes = [f"#include <{include}>", '#include "gpu/driver_abi.h"']
    flags = ["-I", outside.vendor_headers(vendor), "-D__HIP_PLATFORM_AMD__"]
    # Without its C++ overloads, each HIP name has one type.
    assert_holds(tmp_path, includes, lines, values, *flags, "-D__HIP_DISABLE_CPP_FUNCTIONS__")


def test_the_library_exports_its_entry_points_and_needs_no_runtime_or_driver():
    def output(*command):
        return subprocess.check_output([*command, get_library_path()], text=True)

    exported = {line.split()[-1] for line in output("nm", "-D", "--defined-only").splitlines()}
    for_the_runtime = {name for name in exported if not name.startswith("ckconv")}
    assert for_the_runtime == {"RegisterCustomOps", "CreateEpFactories", "ReleaseEpFactory"}
    needed = set(re.findall(r"NEEDED.*\[lib(.*?)\.so", output("readelf", "-d")))
    assert "c" in needed
    assert needed <= {"c", "m", "dl", "pthread", "stdc++", "gcc_s"}
