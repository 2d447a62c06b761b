"""A pack's manifest, taken apart only as far as choosing or joining packs needs.

The format is in docs/reference/packs.md. The library checks the fields that are kept as text here.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.selection.database import Entry, entry_from_json
from ckconv_ort.ops import Dims

MANIFEST = "manifest.txt"
HEADER = "ckconv-pack 2"
_HEADERS = "ckconv-pack 1", HEADER
_LAUNCHES = "prepare", "launch", "finish"
_HUGE = "huge"

Record = tuple[str, ...]


class Sizes(NamedTuple):
    """Those of a workload."""

    batch: int
    image: Dims


@dataclass
class Op:
    """How one signature runs on one target, and what the models asked of it."""

    variants: list[list[Record]] = field(default_factory=list)
    sizes: set[Sizes] = field(default_factory=set)
    is_huge: bool = False  # A model needs a variant for tensors of 2 GiB.
    tuned: list[Entry] = field(default_factory=list)

    @property
    def kernels(self) -> set[str]:
        return {each[1] for variant in self.variants for each in variant if each[0] in _LAUNCHES}

    @property
    def usual_kernels(self) -> set[str]:
        """Those of its first variant."""
        return Op(self.variants[:1]).kernels

    @property
    def wide_variants(self) -> list[list[Record]]:
        return [v for v in self.variants if not any(c.startswith("image_bytes<=") for c in v[0])]


@dataclass
class Section:
    """The records of one target."""

    members: list[str] = field(default_factory=list)  # The further GPUs that its code serves.
    kernels: dict[str, Record] = field(default_factory=dict)  # By id.
    ops: dict[str, Op] = field(default_factory=dict)  # By signature.


Manifest = Mapping[str, Section]  # By target.


def files_of(manifest: Manifest) -> set[str]:
    return {record[3] for section in manifest.values() for record in section.kernels.values()}


def joined(earlier: Manifest, later: Manifest) -> Manifest:
    """An op of both is the later one's. A kernel that nothing launches any more goes."""
    sections: dict[str, Section] = {}
    for target, section in (*earlier.items(), *later.items()):
        whole = sections.setdefault(target, Section())
        whole.members = sorted({*whole.members, *section.members})
        whole.kernels |= section.kernels
        whole.ops |= section.ops
    for family in sections.values():
        for member in sections.keys() & family.members:
            _lend_wide_variants(family, sections[member])
    for section in sections.values():
        launched = set().union(*(op.kernels for op in section.ops.values()))
        section.kernels = {key: section.kernels[key] for key in launched}
    return sections


def _lend_wide_variants(family: Section, member: Section) -> None:
    """A GPU's own op hides its family's, which another model may need for its large tensors."""
    for key in family.ops.keys() & member.ops.keys():
        general, own = family.ops[key], member.ops[key]
        if general.is_huge and not own.wide_variants:
            variants = [*own.variants, *general.wide_variants]
            member.ops[key] = replace(own, variants=variants, is_huge=True)
            member.kernels |= family.kernels


def spelled(manifest: Manifest) -> str:
    records = (each for item in sorted(manifest.items()) for each in _section_records(*item))
    return "".join(f"{line}\n" for line in (HEADER, *map(" ".join, records)))


def _section_records(target: str, section: Section) -> Iterator[Record]:
    yield "target", target, *section.members
    yield from sorted(section.kernels.values())
    for key, op in sorted(section.ops.items()):
        yield "op", key
        if op.sizes:
            sizes = ("x".join(map(str, (batch, *image))) for batch, image in sorted(op.sizes))
            yield "sizes", *sizes, *[_HUGE] * op.is_huge
        yield from sorted(("tuned", _as_one_field(entry)) for entry in op.tuned)
        yield from (record for variant in op.variants for record in variant)


def _as_one_field(entry: Entry) -> str:
    return json.dumps(asdict(entry), separators=(",", ":")).replace(" ", "\\u0020")


def parsed(text: str) -> Manifest:
    """Of either version. Raises CkConvError, which names the line."""
    if not text.endswith("\n"):
        raise CkConvError("it is cut short: no newline ends it")
    parser = _Parser()
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if not (line.isascii() and line.isprintable()):
                raise CkConvError("a character is not printable ASCII")
            if record := tuple(line.split()):
                parser.take(record)
        except CkConvError as error:
            raise CkConvError(f"line {number}: {error}") from None
    return parser.finish()


def targets_of(text: str) -> list[list[str]]:
    """For each section, its target and then its members. Nothing else is parsed or checked."""
    return [targets for targets, _ in _section_texts(text)]


def sections_for(gpu_target: str, text: str) -> list[Section]:
    """The GPU's own comes last. Those of other GPUs may be long, and are not parsed."""
    serving = (each for targets, each in _section_texts(text) if gpu_target in targets)
    sections = parsed("".join((f"{HEADER}\n", *serving)))
    return [sections[name] for name in sorted(sections, key=gpu_target.__eq__)]


def _section_texts(text: str) -> Iterator[tuple[list[str], str]]:
    for each in re.split(r"^(?= *target +\S)", text, flags=re.MULTILINE)[1:]:
        yield each.partition("\n")[0].split()[1:], each


class _Parser:
    def __init__(self) -> None:
        self._sections: dict[str, Section] = {}
        self._header: str | None = None
        self._section: Section | None = None
        self._op: Op | None = None

    def take(self, record: Record) -> None:
        section, op = self._section, self._op
        match record:
            case _ if self._header is None:
                self._start(" ".join(record))
            case ["target", target, *members] if target not in self._sections:
                self._open(target, members)
            case ["kernel", key, _, _, *_] if section:
                section.kernels[key] = record
            case ["op", key] if section and key not in section.ops:
                self._op = section.ops[key] = Op()
            case ["sizes", *fields] if op:
                op.sizes |= {_parse_sizes(each) for each in fields if each != _HUGE}
                op.is_huge |= _HUGE in fields
            case ["tuned", entry] if op:
                op.tuned.append(_parse_entry(entry))
            case ["variant", *_] if op:
                op.variants.append([record])
            case ["scratch" | "packed", _] if op and op.variants:
                op.variants[-1].append(record)
            case [kind, key, *_] if kind in _LAUNCHES and section and op and op.variants:
                if key not in section.kernels:
                    raise CkConvError(f"{key!r:.200} is not a kernel defined above")
                op.variants[-1].append(record)
            case _:
                raise CkConvError(f"{' '.join(record)!r:.80} is no record for this place")

    def finish(self) -> Manifest:
        if not self._sections:
            raise CkConvError("no target is named")
        for op in (op for section in self._sections.values() for op in section.ops.values()):
            if not op.sizes:  # Then only its variants tell.
                op.is_huge = bool(op.wide_variants)
        return self._sections

    def _start(self, header: str) -> None:
        if header not in _HEADERS:
            raise CkConvError(f"it starts {header!r:.80}, and this release reads versions 1 and 2")
        self._header = header
        # Version 1 is one section, whose target may be named anywhere.
        self._section = None if header == HEADER else Section()

    def _open(self, target: str, members: list[str]) -> None:
        if self._section is None or self._sections:
            self._section, self._op = Section(members), None
        self._sections[target] = self._section


def _parse_sizes(text: str) -> Sizes:
    if not re.fullmatch(r"(-1|\d{1,19})(x(-1|\d{1,19}))*", text):
        raise CkConvError(f"{text!r:.80} is not of the form 8x56x56")
    batch, *image = map(int, text.split("x"))
    return Sizes(batch, tuple(image))


def _parse_entry(text: str) -> Entry:
    try:
        return entry_from_json(json.loads(text), "its tuning result")
    except (ValueError, RecursionError) as error:
        raise CkConvError(f"its tuning result is not JSON: {error}") from None
