"""A CUDA source file with its headers and options, and the little that has to be read from its text."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath

from tests.emulator import hardware
from tests.emulator.state import Mutation

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
_KERNEL = re.compile(
    r"""extern \s* "C" \s* __global__ \s+ void \s+
        (?: __launch_bounds__ \s* \( (?P<bounds> [^{};]*? ) \) \s* )?
        (?P<name> \w+ ) \s* \( (?P<parameters> [^(){};]* ) \) \s* \{""",
    re.VERBOSE,
)
_PARAMETER_NAME = re.compile(r"(\w+)\s*(?:\[[^\]]*\]\s*)?(?:,|$)")


@dataclass(frozen=True)
class Declaration:
    """What g++ cannot report about a kernel."""

    launch_bounds: str
    parameter_names: tuple[str, ...]


@dataclass(frozen=True)
class Program:
    name: str
    source: str
    headers: tuple[tuple[str, str], ...] = ()  # (name, text)
    options: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, record: bytes) -> "Program":
        fields = json.loads(record.removesuffix(b"\0"))  # callers put back the byte that CuPy strips
        headers = tuple((name, text) for name, text in fields["headers"])
        return cls(fields["name"], fields["source"], headers, tuple(fields["options"]))

    def kernels(self) -> dict[str, Declaration]:
        return {
            match["name"]: Declaration(
                match["bounds"] or str(hardware.MAX_THREADS_PER_BLOCK),
                tuple(_PARAMETER_NAME.findall(match["parameters"])),
            )
            for text in (self.source, *dict(self.headers).values())
            for match in _KERNEL.finditer(_COMMENT.sub(" ", text))
        }

    def without_unused_headers(self) -> "Program":
        """Editing or mutating a header then rebuilds only the programs that include it."""
        available = dict(self.headers)
        used: dict[str, str] = {}
        unread = [self.source]
        while unread:
            for name in _INCLUDE.findall(unread.pop()):
                if name in available and name not in used:
                    used[name] = available[name]
                    unread.append(available[name])
        return replace(self, headers=tuple(sorted(used.items())))

    def mutated(self, mutations: Iterable[Mutation]) -> "Program":
        def mutate(name: str, text: str) -> str:
            for mutation in mutations:
                if mutation.file_name == PurePath(name).name:
                    text = mutation.apply(text)
            return text

        headers = tuple((name, mutate(name, text)) for name, text in self.headers)
        return replace(self, source=mutate(self.name, self.source), headers=headers)
