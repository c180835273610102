"""A schema as entries in a file's header, and the arrays that follow it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from tallyboost.model import crosses
from tallyboost.model.container import Arrays, require
from tallyboost.model.crosses import CategoryCross, Combinations, NumberCross, Operation
from tallyboost.model.elements import embedding_lengths, expanded, user_names
from tallyboost.model.schema import MAX_CUTS, Column, Derived, Encoding, Kind, LevelType, Notation, Schema
from tallyboost.model.text import MAX_TERMS, TextFeature, Vocabulary, term_feature


def describe_schema(schema: Schema) -> dict[str, Any]:
    """Return the schema's entries in a header."""
    tables, lengths = schema.combinations, embedding_lengths(schema.names)
    vocabularies = _vocabularies(schema)
    return {
        "names": schema.names and tuple(user_names(schema.names)),
        **({"embeddings": lengths} if lengths else {}),
        "columns": [
            {"kind": c.kind, "origin": c.origin, "levels": c.levels, "n_cuts": len(c.cuts)}
            | ({"duration": True} if c.is_duration else {})
            | ({"ordered": True} if c.is_ordered else {})
            | ({"omitted": sorted(c.omitted)} if c.omitted else {})
            | ({"notation": c.notation} if c.notation else {})
            | ({} if c.vocabulary is None else {"vocabulary": vocabularies.index(c.vocabulary)})
            for c in schema.columns
        ],
        "encodings": [_describe_encoding(each, tables, vocabularies) for each in schema.encodings],
        **({"combinations": list(map(_describe_combinations, tables))} if tables else {}),
        **({"vocabularies": list(map(_describe_vocabulary, vocabularies))} if vocabularies else {}),
    }


def _vocabularies(schema: Schema) -> list[Vocabulary]:
    of_features = (run[0].vocabulary for run in schema.text_runs.values())
    return list(dict.fromkeys([*schema.vocabularies.values(), *of_features]))


def _describe_vocabulary(vocabulary: Vocabulary) -> dict[str, Any]:
    return {"words": vocabulary.words, "n_pairs": len(vocabulary.pairs)}


def _describe_encoding(
    encoding: Encoding | Derived, tables: list[Combinations], vocabularies: list[Vocabulary]
) -> Any:
    if isinstance(encoding, Encoding):
        column, cuts = encoding.column, encoding.cuts
        return column if cuts is None else {"column": column, "n_cuts": len(cuts)}
    own: dict[str, Any]
    if isinstance(encoding, TextFeature):
        if encoding.term is not None:
            return {"term": encoding.term}
        own = {"score": encoding.label}
        if encoding.is_length:
            own = {"column": encoding.column, "vocabulary": vocabularies.index(encoding.vocabulary)}
    elif isinstance(encoding, NumberCross):
        own = {"features": encoding.features, "operation": encoding.operation, "factor": encoding.factor}
    else:
        own = {"combinations": tables.index(encoding.combinations), "statistic": encoding.statistic}
    return {**own, "n_cuts": len(encoding.thresholds)}


def _describe_combinations(table: Combinations) -> dict[str, Any]:
    return {"columns": table.columns, "radices": table.radices, "n_keys": len(table.keys)}


def schema_arrays(schema: Schema) -> list[np.ndarray]:
    arrays = [array for own in _vocabularies(schema) for array in (own.pairs, own.rarities)]
    arrays += [column.cuts for column in schema.columns]
    arrays += [array for table in schema.combinations for array in (*table.digits, table.keys)]
    for each in schema.encodings:
        if isinstance(each, Encoding):
            arrays.append(each.level_bins if each.cuts is None else each.cuts)
        elif isinstance(each, TextFeature):
            arrays += [each.thresholds] * (each.term is None) + (
                [] if each.weights is None else [each.weights]
            )
        else:
            arrays += [each.thresholds, each.bins] if isinstance(each, CategoryCross) else [each.thresholds]
    return arrays


def decode_schema(header: dict[str, Any], arrays: Arrays) -> Schema:
    vocabularies = [_decode_vocabulary(entry, arrays) for entry in header.get("vocabularies", ())]
    columns = tuple(_decode_column(entry, vocabularies, arrays) for entry in header["columns"])
    require(columns, "it has no columns")
    names = _decode_names(header, len(columns))
    tables = [_decode_combinations(entry, columns, arrays) for entry in header.get("combinations", ())]
    require(sum(math.prod(table.radices) for table in tables) < 2**63, "its combinations are too many")
    encodings: list[Encoding | Derived] = []
    with_cuts = [(position, column.cuts) for position, column in enumerate(columns)]
    for entry in header["encodings"]:
        if isinstance(entry, dict) and "operation" in entry:
            encodings.append(_decode_number_cross(entry, columns, with_cuts, arrays))
        elif isinstance(entry, dict) and "statistic" in entry:
            encodings.append(_decode_category_cross(entry, tables, arrays))
        elif isinstance(entry, dict) and "vocabulary" in entry:
            require(_are_below([entry["column"]], len(columns)), "a text feature's column is out of range")
            require(
                columns[entry["column"]].vocabulary is not None, "a text feature's column is no free text"
            )
            vocabulary = _chosen_vocabulary(entry, vocabularies)
            encodings.append(TextFeature(entry["column"], vocabulary, _decode_cuts(entry, arrays)))
        elif isinstance(entry, dict) and entry.keys() & {"term", "score"}:
            encodings.append(_decode_text_feature(entry, encodings[-1] if encodings else None, arrays))
        else:
            encodings.append(own := _decode_encoding(entry, columns, arrays))
            if own.cuts is not None:
                with_cuts.append((own.column, own.cuts))
                is_first = len(with_cuts) == len(columns) + len(encodings)
                require(is_first, "its encodings with cuts do not come first")
    schema = Schema(columns, names, tuple(encodings))
    require(len(schema.crosses) <= crosses.MAX_CROSSES, "it has too many crosses")
    return schema


def _decode_names(header: dict[str, Any], n_columns: int) -> tuple[str, ...] | None:
    given, lengths = header["names"], dict(header.get("embeddings", {}))
    require(lengths.keys() <= set(given or ()), "an embedding is not among its columns")
    if given is None:
        return None
    require(all(isinstance(name, str) for name in given), "a column's name is not text")
    require(all(type(n) is int and n > 0 for n in lengths.values()), "an embedding's length is out of range")
    require(sum(lengths.get(name, 1) for name in given) == n_columns, "its names do not match its columns")
    names = expanded(given, lengths)
    require(len(set(names)) == len(names), "its names do not match its columns")
    return names


def _decode_vocabulary(entry: dict[str, Any], arrays: Arrays) -> Vocabulary:
    words, pairs = tuple(entry["words"]), arrays.take("<u4", entry["n_pairs"])
    require(all(isinstance(word, str) for word in words), "a vocabulary's word is not text")
    require(len(words) + len(pairs) <= MAX_TERMS, "a vocabulary has too many terms")
    is_in_range = not len(pairs) or int(pairs.view("<u2").max()) < len(words)
    require(is_in_range and (pairs[:-1] < pairs[1:]).all(), "a vocabulary's pairs are out of range or order")
    return Vocabulary(words, pairs, arrays.take("u1", len(words) + len(pairs)))


def _chosen_vocabulary(entry: dict[str, Any], vocabularies: list[Vocabulary]) -> Vocabulary:
    require(_are_below([entry["vocabulary"]], len(vocabularies)), "a vocabulary's number is out of range")
    return vocabularies[entry["vocabulary"]]


def _decode_text_feature(entry: dict[str, Any], before: Any, arrays: Arrays) -> TextFeature:
    """A term or a score has the column and the vocabulary of the feature `before` it."""
    require(isinstance(before, TextFeature), "a term or a score follows no text feature")
    column, vocabulary = before.column, before.vocabulary
    if "term" in entry:
        require(_are_below([entry["term"]], len(vocabulary)), "a text feature's term is out of range")
        return term_feature(column, vocabulary, entry["term"])
    require(isinstance(entry["score"], str), "a score's name is not text")
    thresholds, weights = _decode_cuts(entry, arrays), arrays.take("<i2", len(vocabulary))
    return TextFeature(column, vocabulary, thresholds, None, weights, entry["score"])


def _decode_column(entry: dict[str, Any], vocabularies: list[Vocabulary], arrays: Arrays) -> Column:
    cuts, omitted = _decode_cuts(entry, arrays), frozenset(entry.get("omitted", ()))
    flags = entry.get("duration") is True, entry.get("ordered") is True
    notation = entry.get("notation")
    column = Column(
        entry["kind"], cuts, entry["origin"], tuple(entry["levels"]), *flags, omitted, None, notation
    )
    require(notation in (None, *get_args(Notation)), "a column's notation is unknown")
    require(column.kind in get_args(Kind), f"the kind of column {column.kind!r} is unknown")
    require(type(column.origin) is int and abs(column.origin) <= 2**64, "a column's origin is out of range")
    require(all(isinstance(v, str | int | float) for v in column.levels), "a level is not text or a number")
    require(omitted <= set(get_args(LevelType)), "the type of a column's omitted levels is unknown")
    if column.kind == "category":
        require(column.levels or omitted, "a column's levels do not match its kind")
    else:
        require(not (column.levels or column.is_ordered), "a column's levels do not match its kind")
        require(column.kind == "empty" or not omitted, "a column of numbers or times omits levels")
    if "vocabulary" not in entry:
        return column
    require(column.is_unordered, "a column that is no category has a vocabulary")
    return replace(column, vocabulary=_chosen_vocabulary(entry, vocabularies))


def _decode_encoding(entry: Any, columns: Sequence[Column], arrays: Arrays) -> Encoding:
    has_cuts = isinstance(entry, dict)
    position = entry["column"] if has_cuts else entry
    require(0 <= position < len(columns), "an encoding's column is out of range")
    kinds = ("number", "time") if has_cuts else ("category",)
    require(columns[position].kind in kinds, "an encoding does not match its column's kind")
    if has_cuts:
        return Encoding(position, cuts=_decode_cuts(entry, arrays))
    return Encoding(position, arrays.take("u1", len(columns[position].levels) + 1))


def _decode_combinations(entry: dict[str, Any], columns: Sequence[Column], arrays: Arrays) -> Combinations:
    positions, radices = tuple(entry["columns"]), tuple(entry["radices"])
    require(1 <= len(positions) == len(radices) <= crosses.MAX_COLUMNS, "a cross has too many columns")
    require(_are_below(positions, len(columns)), "a cross's column is out of range")
    require(all(columns[p].kind == "category" for p in positions), "a cross does not match its columns' kind")
    require(_are_below(radices, crosses.MAX_KEYS), "a cross's digits are out of range")
    digits = tuple(arrays.take("<i4", len(columns[position].levels) + 1) for position in positions)
    for own, radix in zip(digits, radices, strict=True):
        require(own[0] == 0 <= own.min() and int(own.max()) < radix, "a cross's digits are out of range")
    keys = arrays.take("<i8", entry["n_keys"])
    is_in_range = len(keys) and keys[0] >= 0 and int(keys[-1]) < math.prod(radices)
    require(is_in_range and (keys[:-1] < keys[1:]).all(), "a cross's keys are out of range or order")
    return Combinations(positions, digits, radices, keys)


def _decode_category_cross(
    entry: dict[str, Any], tables: list[Combinations], arrays: Arrays
) -> CategoryCross:
    require(_are_below([entry["combinations"]], len(tables)), "a cross's combinations are out of range")
    require(_are_below([entry["statistic"]], math.inf), "a cross's statistic is not a whole number")
    table, thresholds = tables[entry["combinations"]], _decode_cuts(entry, arrays)
    return CategoryCross(table, entry["statistic"], thresholds, arrays.take("u1", len(table.keys) + 1))


def _decode_number_cross(
    entry: dict[str, Any], columns: Sequence[Column], with_cuts: list[tuple[int, np.ndarray]], arrays: Arrays
) -> NumberCross:
    """`with_cuts` has the column and the cuts of each feature that has any."""
    features, operation, factor = tuple(entry["features"]), entry["operation"], float(entry["factor"])
    require(len(features) == 2 and _are_below(features, len(with_cuts)), "a cross's feature is out of range")
    positions, cuts = zip(*(with_cuts[feature] for feature in features), strict=True)
    are_numbers = all(columns[p].kind == "number" for p in positions) and min(map(len, cuts)) > 1
    require(are_numbers, "a cross does not match its columns' kind")
    require(operation in get_args(Operation) and math.isfinite(factor), "a cross's operation is unknown")
    return NumberCross(positions, features, operation, factor, _decode_cuts(entry, arrays))


def _are_below(numbers: Sequence[Any], limit: float) -> bool:
    return all(type(number) is int and 0 <= number < limit for number in numbers)


def _decode_cuts(entry: dict[str, Any], arrays: Arrays) -> np.ndarray:
    cuts = arrays.take("<f8", entry["n_cuts"])
    require(len(cuts) <= MAX_CUTS, "a column has too many cuts")
    require((cuts < np.append(cuts[1:], np.inf)).all(), "a column's cuts are not in order")
    return cuts
