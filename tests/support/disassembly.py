"""The instructions of an AMD code object."""

import subprocess

from support.devices import require_amd_compiler


def disassembly(binary):
    command = [require_amd_compiler().objdump, "--disassemble", "-"]
    return subprocess.check_output(command, input=binary.image).decode()
