"""Taking model, dataset and checkpoint files apart, and damaging them."""

import hashlib
import json
import math
import random
import struct
from unittest import mock

import numpy as np

from tallyboost.model.container import Arrays

PREFIX = struct.Struct("<8sIQQ")
ODD_VALUES = [
    *(None, True, False, -1, 0, 1, 2, 5, 255, 2**31, 2**64, 10**400, -(10**400)),
    *(0.5, 1.0, 1e300, 1e-300, math.nan, math.inf),
    *("", "(,", "\0", "\ud800", "<U0", "<M8[99Y]", [], [[]], [None], [0, 0], {}, {"": {}}),
]


def unpack(contents):
    """Return a file's header and the bytes of its arrays."""
    n_text = PREFIX.unpack_from(contents)[2]
    return json.loads(contents[PREFIX.size :][:n_text]), bytearray(contents[PREFIX.size + n_text : -32])


def pack(like, header, body, version=None):
    """Return a file of the format of `like`, with the right sizes and checksum."""
    magic, own_version, *_ = PREFIX.unpack_from(like)
    text = json.dumps(header).encode()
    text += b" " * (-(PREFIX.size + len(text)) % 64)
    return sealed(PREFIX.pack(magic, version or own_version, len(text), len(body)) + text + body)


def sealed(contents):
    return bytes(contents) + hashlib.sha256(contents).digest()


def mutants(contents, read, seeds):
    """Yield each seed's change in words, and the changed file, whose checksum is right again."""
    layout = _layout(contents, read)
    for seed in seeds:
        rng = random.Random(seed)
        header, body = unpack(contents)
        if seed % 8 == 0:
            changed, position = bytearray(contents[:-32]), rng.randrange(len(contents) - 32)
            changed[position] = rng.choice(b'0129-e."[]\0\1\xff')
            yield f"byte {position}", sealed(changed)
            continue
        changes = [
            _change_header(header, rng) if rng.random() < 0.5 else _change_array(body, layout, rng)
            for _ in range(rng.choice([1, 1, 1, 2, 3]))
        ]
        yield "; ".join(changes), pack(contents, header, body)


def _layout(contents, read):
    """Return the offset, type and size of each array, by watching the reader take them."""
    n_body, view, layout = PREFIX.unpack_from(contents)[3], Arrays.view, []

    def watched(arrays, *arguments):
        offset, array = n_body - len(arrays._rest), view(arrays, *arguments)
        layout.append((offset, array.dtype, array.size))
        return array

    with mock.patch.object(Arrays, "view", watched):
        read(contents)
    return [(offset, dtype, size) for offset, dtype, size in layout if size]


def _places(value, path=()):
    """Yield each container in a header with each of its keys, of a long list only the first."""
    for key in value if isinstance(value, dict) else range(min(len(value), 8)):
        yield value, key, (*path, key)
        if isinstance(value[key], dict | list):
            yield from _places(value[key], (*path, key))


def _change_header(header, rng):
    places = list(_places(header))
    # Each depth and name is as likely as another, or long lists would take most changes.
    kind = rng.choice(sorted({_kind_of(path) for *_, path in places}))
    container, key, path = rng.choice([place for place in places if _kind_of(place[2]) == kind])
    old, chance = container[key], rng.random()
    if chance < 0.1:
        del container[key]
        return f"{path} is gone"
    if chance < 0.3:  # a value that is valid elsewhere
        new = rng.choice([own[name] for own, name, other in places if _kind_of(other) == kind])
    elif chance < 0.5 and isinstance(old, int | float):
        new = old + rng.choice([-1, 1])
    elif chance < 0.5 and isinstance(old, list):
        new = rng.choice([old[::-1], old + old[-1:], old[1:]])
    else:
        new = rng.choice(ODD_VALUES)
    container[key] = json.loads(json.dumps(new))
    return f"{path} = {new!r:.60}"


def _kind_of(path):
    return ".".join(key if isinstance(key, str) else "*" for key in path)


def _change_array(body, layout, rng):
    # The last arrays are the trees or the rows, and the first the columns' cuts.
    offset, dtype, size = rng.choice(rng.choice([layout, layout[-8:]]))
    array = np.frombuffer(body, dtype, size, offset)
    if dtype.names:
        array = array[rng.choice(dtype.names)]
    if array.dtype.kind == "f":
        most = np.finfo(array.dtype)
        odd = [0, -1, most.max, most.min, most.smallest_subnormal, np.nan, np.inf, -np.inf]
    else:
        array = array if array.dtype.kind in "iu" else array.view(np.uint8)
        odd = [0, 1, 2, 3, 9, np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
    new = rng.choice([rng.choice(odd), array[rng.randrange(len(array))]])
    where = slice(None) if rng.random() < 0.1 else rng.randrange(len(array))
    array[where] = new
    return f"the {dtype.name} array at {offset} has {new} at {where}"
