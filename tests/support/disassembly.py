"""The instructions of an AMD code object."""

import subprocess

from support.devices import require_amd_compiler


def disassembly(binary, *options):
    command = [require_amd_compiler().objdump, "--disassemble", *options, "-"]
    return subprocess.check_output(command, input=binary.image).decode()
