"""Generates stand-ins for the ROCm libraries that ROCMExecutionProvider links to.

libamdhip64 passes on to the simulator whatever that has. The other calls do nothing where they only
set a library up, and end the process where they would compute.
"""

import re
import subprocess
from collections import defaultdict

from runtime import outside

from ckconv_ort.base import paths

# The first that matches a symbol owns it.
LIBRARIES = {
    "libhipblas.so.3": r"hipblas|rocblas_",
    "libhipfft.so.0": r"hipfft",
    "libamdhip64.so.7": r"(__)?hip",
    "libMIOpen.so.1": r"miopen",
    "librocm_smi64.so.1": r"rsmi_",
    "libroctracer64.so.4": r"roctracer_",
}
SET_UP_ONLY = (
    r"__hip(Register|Unregister)\w+|(hipblas|miopen)(Create|Destroy|SetStream)|rocblas_set_stream"
    r"|rsmi_(init|shut_down)"
)


def symbols(library, which):
    listing = subprocess.check_output(["nm", "--dynamic", which, library], text=True)
    return [line.split()[-1].partition("@")[::2] for line in listing.splitlines()]


def stub(name):
    body = (
        "return 0;"
        if re.fullmatch(SET_UP_ONLY, name)
        else f'std::fputs("{name} was called\\n", stderr); std::abort();'
    )
    return f'extern "C" long {name}() {{ {body} }}'


def generate(provider, folder):
    simulator = paths.installed("lib/libckconv_sim.so")
    simulated = {name for name, _ in symbols(simulator, "--defined-only")}
    wanted = {library: defaultdict(list) for library in LIBRARIES}
    for name, version in symbols(provider, "--undefined-only"):
        if owner := next(
            (lib for lib, prefix in LIBRARIES.items() if re.match(prefix, name)), None
        ):
            wanted[owner][version] += [] if name in simulated else [name]

    for library, versions in wanted.items():
        source, script = folder / f"{library}.cc", folder / f"{library}.map"
        stubs = (stub(name) for names in versions.values() for name in names)
        source.write_text("\n".join(["#include <cstdio>", "#include <cstdlib>", *stubs]))
        nodes = (f"{v} {{ {''.join(f'{name};' for name in versions[v])} }};" for v in versions if v)
        script.write_text("\n".join(nodes) or "{ *; };")
        flags = [f"-Wl,--version-script={script}"]
        if library.startswith("libamdhip64"):
            flags += ["-Wl,--no-as-needed", simulator, f"-Wl,-rpath,{simulator.parent}"]
        outside.build_library(folder / library, source, *flags)
