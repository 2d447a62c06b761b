import difflib
import json
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ckconv_ort.cli import options
from ckconv_ort.cli.output import log_to_stderr, show

if TYPE_CHECKING:
    from ckconv_ort.dispatch.reading import Request


def _split_k(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
    if text is None or text in ("auto", "all"):
        return text
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is not all, auto or a count.")
    return int(text)


# It has no short options, and passes on the long ones that it does not know: those are the line's.
@click.command(
    "profile", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="PROBLEM...")
@options.device
@click.option("--registry", metavar="FILE", help="Try these configs, not the built-in ones.")
@click.option("--correct", is_flag=True, help="Take the nearest valid config for an invalid one.")
@click.option("--instance", metavar="N|NAME", help="Only this one. The valid ones count from 0.")
@click.option(
    "--split-k", metavar="K", callback=_split_k, help="all, a count, or auto or 0 to choose."
)
@click.option(
    "--dtype",
    metavar="T",
    help="fp32, tf32, fp16, bf16, int8, uint8, or fp8 as the GPU has it; fp8_ocp and fp8_fnuz name "
    "its encoding. A table's default is fp16.",
)
@click.option(
    "--out-dtype",
    metavar="T",
    help="The result of 8-bit inputs: int32, uint8, fp8 or a float type.",
)
@click.option(
    "--direction",
    "directions",
    multiple=True,
    metavar="D",
    help="forward, backward_data, backward_weight, CK's names of them, or all. "
    "A table's default is forward.",
)
@click.option("--warmup", type=click.IntRange(0), default=5, help="Untimed runs. Default: 5.")
@click.option("--repeats", type=click.IntRange(1), help="Timed samples. Default: 50.")
@click.option("--flush", is_flag=True, help="Flush the cache before each sample.")
@options.as_json
@click.pass_context
def command(context: click.Context, /, words: tuple[str, ...], **given: Any) -> int:
    """Check and time the kernels for convolutions, and show the best.

    PROBLEM is a ckProfiler or MIOpenDriver line, files of such lines, CSV files, or - for the
    standard input. An option here replaces what a line says. The name of one of ckProfiler's
    operations alone, such as grouped_conv_fwd, prints its arguments.
    """
    if words == ("-h",):
        click.echo(context.get_help())
        return 0
    from ckconv_ort.dispatch.measuring import Runs
    from ckconv_ort.dispatch.profiling import Profile, each_profile
    from ckconv_ort.dispatch.reading.commands import lone_operation
    from ckconv_ort.tools.profile import load_registry, text_of, usage_of

    _refuse_misspelled(words, context)
    words = _without_verbose(words, context)
    if (operation := lone_operation(" ".join(words))) and not all(map(os.path.exists, words)):
        show(usage_of(operation), given["as_json"])
        return 0
    requests = _requests(words, given["dtype"], given["directions"], given["out_dtype"])
    registry = load_registry(given["registry"], given["correct"])
    chosen = {name: given[name] for name in ("instance", "split_k", "repeats")}
    runs = Runs(given["warmup"], flush=given["flush"])
    profiles: list[Profile] = []
    for each in each_profile(requests, given["device"], registry, chosen, runs):
        if not given["as_json"]:
            click.echo("\n" * bool(profiles) + text_of(each))
        profiles.append(each)
    passed = all(each.passed for each in profiles)
    if given["as_json"]:
        fields = {"passed": passed, "profiles": [each.to_dict() for each in profiles]}
        click.echo(json.dumps(fields, indent=2))
    return 0 if passed else 1


def _without_verbose(words: tuple[str, ...], context: click.Context) -> tuple[str, ...]:
    """-v is ours before or after the problem. Within a MIOpenDriver line, it is the stride."""
    if len(words) < 2 or "-v" not in (words[0], words[-1]):
        return words
    log_to_stderr(context)
    return words[1:] if words[0] == "-v" else words[:-1]


def _refuse_misspelled(words: Sequence[str], context: click.Context) -> None:
    """A line's unknown flags are ignored, so a slip in one of ours would be too."""
    ours = [name for each in context.command.params for name in each.opts if name.startswith("--")]
    for word in (word.partition("=")[0] for word in words if word.startswith("--")):
        if close := difflib.get_close_matches(word, ours, 1, 0.8):
            raise click.NoSuchOption(word, possibilities=close)


def _requests(
    words: Sequence[str], dtype: str | None, directions: Sequence[str], out_dtype: str | None
) -> list["Request"]:
    from ckconv_ort.dispatch.reading import read_requests

    overrides = dtype, directions, out_dtype
    if words == ("-",):
        return read_requests(sys.stdin.buffer.read(), *overrides)
    # The first word of a pasted line may be a file too: the tool itself.
    sources = words if all(map(os.path.exists, words)) else [" ".join(words)]
    return [request for source in sources for request in read_requests(source, *overrides)]
