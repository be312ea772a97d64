"""Structure-preserving mutations of models and inputs, which pass the first validation checks."""

import json
import re
import struct

import numpy as np

from tfparser.formats.sstable import compute_masked_crc32c, read_sstable
from tfparser.formats.wire import encode_varint, parse_record
from tfparser.network.support.blobs import Blob, compute_crc32c

SMALL_INTEGERS = [*range(-3, 9), 0, 0, 1, -1]
LARGE_INTEGERS = [
    31,
    33,
    64,
    255,
    1000,
    -1000,
    65536,
    10**6,
    2**30,
    2**31 - 1,
    -(2**31),
    2**32,
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 1e-30, 1e9, -1e9, 3e38, float("inf"), float("-inf"), float("nan")]
STRINGS = [
    "",
    " ",
    "SAME",
    "VALID",
    "EXPLICIT",
    "NCHW",
    "NHWC",
    "NCDHW",
    "REFLECT",
    "a:b:c:d",
    ":",
    "^",
    "é\x1b[2J",
    "../x",
]
SUFFIXES = ["", "", "", ":0", ":1", ":2", ":-1", ":99999999999", ":output:0", ":z:0", ":output:9", ":²"]
DTYPES = [
    "bool",
    "uint8",
    "int32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "string",
]


def choose_integer(random, original=0):
    return random.choice(
        random.choices(
            [SMALL_INTEGERS, LARGE_INTEGERS, [original + 1, original - 1, -original, 2 * original]], [5, 2, 3]
        )[0]
    )


def mutate_bytes(random, data):
    start = random.randrange(len(data) + 1)
    end = start + random.choice([1, 1, 1, 2, 4, 30])
    replacement = random.choice([b"", random.randbytes(end - start), b"\xff" * (end - start), data[start:end] * 2])
    return data[:start] if random.random() < 0.1 else data[:start] + replacement + data[end:]


def mutate_text(random, text):
    tokens = re.findall(r'"[^"\n]*"|[\w.+-]+|\s+|.', text)
    token_index = random.choice([index for index, token in enumerate(tokens) if token.strip()])
    similar = [token for token in tokens if token[0] == tokens[token_index][0]]
    malformed = [
        "",
        "{",
        "}",
        "[",
        "<",
        ":",
        "#",
        '"',
        r'"\x"',
        r'"\777"',
        r'"\Uffffffff"',
        r'"\ud800"',
        "1e999",
        "9" * 5000,
        "\0",
    ]
    is_number = tokens[token_index].lstrip("-").isdigit()
    tokens[token_index] = (
        str(choose_integer(random)) if is_number else random.choice(random.choice([similar, similar, malformed]))
    )
    return "".join(tokens)


def mutate_list(random, items, mutate_item):
    """Drop, repeat, swap or mutate one item of the nonempty list `items`."""
    index, other_index = random.randrange(len(items)), random.randrange(len(items))
    match random.randrange(7):
        case 0:
            del items[index]
        case 1:
            items.append(items[index])
        case 2 if isinstance(items[index], int | float | str | bytes | list):
            items[index], items[other_index] = items[other_index], items[index]
        case _:
            mutate_item(index)


class MessageMutator:
    """Mutates one nested field of a message. `strings` holds the candidate names and ops for string fields."""

    def __init__(self, random, strings):
        self.random, self.strings = random, strings

    def mutate_graph(self, graph):
        bodies = [graph.node, *(function.node_def for function in graph.library.function)]
        nodes = [node for body in bodies for node in body]
        if not nodes or self.random.random() < 0.1:
            return self.mutate_message(graph)
        node = self.random.choice(nodes)
        self.strings = self.strings | {
            "name": [item.name for item in nodes] + [item.signature.name for item in graph.library.function]
        }
        attributes = [key for key in sorted(node.attr) if not key.startswith("_")]
        if node.op == "Const" and "value" in node.attr and self.random.random() < 0.8:
            return self.mutate_message(node.attr["value"].tensor)
        return self.mutate_message(
            node.attr[self.random.choice(attributes)] if attributes and self.random.random() < 0.5 else node
        )

    def mutate_message(self, message):
        present = [field for field, _ in message.ListFields()]
        field = self.random.choice(present if present and self.random.random() < 0.92 else message.DESCRIPTOR.fields)
        value = getattr(message, field.name)
        if self.random.random() < 0.04:
            message.ClearField(field.name)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            self._mutate_map(value, field.message_type.fields[1])
        elif hasattr(value, "append"):
            self._mutate_repeated(value, field)
        elif field.message_type:
            self.mutate_message(value)
        else:
            setattr(message, field.name, self._mutate_scalar(field, value))

    def _mutate_map(self, entries, field):
        if entries:
            key = self.random.choice(sorted(entries))
            if self.random.random() < 0.4:
                del entries[key]
            elif field.message_type:
                self.mutate_message(entries[key])
            else:
                entries[key] = self._mutate_scalar(field, entries[key])

    def _mutate_repeated(self, items, field):
        if field.message_type and items:
            mutate_list(self.random, items, lambda index: self.mutate_message(items[index]))
        elif field.message_type:
            self.mutate_message(items.add())
        elif items:
            mutate_list(
                self.random, items, lambda index: items.__setitem__(index, self._mutate_scalar(field, items[index]))
            )
        else:
            items.append(self._mutate_scalar(field, b"" if field.type == field.TYPE_BYTES else 0))

    def _mutate_scalar(self, field, original):
        random = self.random
        if field.name == "tensor_content" and len(original) >= 4 and random.random() < 0.9:
            start = 4 * random.randrange(len(original) // 4)
            number = choose_integer(random, int.from_bytes(original[start : start + 4], "little", signed=True))
            word = (
                struct.pack("<f", random.choice(FLOATS)) if random.random() < 0.1 else struct.pack("<I", number % 2**32)
            )
            return original[:start] + word + original[start + 4 :]
        match field.cpp_type:
            case field.CPPTYPE_BOOL:
                return not original
            case field.CPPTYPE_FLOAT | field.CPPTYPE_DOUBLE:
                return random.choice(FLOATS)
            case field.CPPTYPE_ENUM:
                return random.choice([*range(26), 1, 3, 9, 101, -1])
            case field.CPPTYPE_STRING if field.type == field.TYPE_BYTES:
                return random.choice([random.choice(STRINGS).encode(), mutate_bytes(random, original)])
            case field.CPPTYPE_STRING if field.name == "op":
                return random.choice(self.strings["op"])
            case field.CPPTYPE_STRING:
                name = random.choice(self.strings.get("name", STRINGS) if random.random() < 0.9 else STRINGS)
                return "^" * (random.random() < 0.1) + name + random.choice(SUFFIXES) * (field.name != "name")
        bits = 32 if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_UINT32) else 64
        minimum = -(2 ** (bits - 1)) if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64) else 0
        return (choose_integer(random, original) - minimum) % 2**bits + minimum


def mutate_json(random, value, strings):
    """Return `value` with one nested element mutated."""
    if random.random() < 0.015:
        return random.choice([None, True, 1, 0.5, "x", [], {}, [[0, 0]], {"network": 0}, {"dtype": "int32"}, 10**30])
    match value:
        case dict() if value:
            nonempty_keys = [key for key in value if value[key] and key not in ("origin", "crc32c")]
            key = random.choice(nonempty_keys if nonempty_keys and random.random() < 0.95 else list(value))
            if random.random() < 0.04:
                del value[key]
            else:
                value[key] = mutate_json(random, value[key], strings)
            return value
        case list() if value:
            mutate_list(
                random, value, lambda index: value.__setitem__(index, mutate_json(random, value[index], strings))
            )
            return value
        case bool():
            return not value
        case float():
            return random.choice(FLOATS)
        case str():
            return random.choice(DTYPES if value in DTYPES else strings)
    return choose_integer(random, value if isinstance(value, int) else 0)


def mutate_tfnet(random, data, kinds):
    """Return the .tfnet `data` with one mutation, and with its header length and checksums recomputed."""
    end = 8 + int.from_bytes(data[:8], "little")
    header, content = json.loads(data[8:end]), bytearray(data[end:])
    text = header["__metadata__"]["document"]
    document, strings = json.loads(text), [*re.findall(r':"(\w+)"', text), *STRINGS, random.choice(kinds)]
    layers = [layer for network in document["networks"] for layer in network["layers"]]
    sample = random.random()
    if sample < 0.3 and document["tensors"]:
        index = random.randrange(len(document["tensors"]))
        start, stop = header[str(index)]["data_offsets"]
        if stop - start >= 4:
            offset = start + 4 * random.randrange((stop - start) // 4)
            content[offset : offset + 4] = struct.pack("<I", choose_integer(random) % 2**32)
            document["tensors"][index]["crc32c"] = compute_crc32c(bytes(content[start:stop]))
    elif sample < 0.8 and layers:
        mutate_json(random, random.choice(layers), strings)
    elif sample < 0.97:
        document = mutate_json(random, document, strings)
    header["__metadata__"]["document"] = json.dumps(document)
    encoded = json.dumps(mutate_json(random, header, strings) if sample >= 0.97 else header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + content


def mutate_sstable(mutator, data, is_bundle):
    """Return the SSTable `data` with one record or its block mutated, and with its checksums recomputed."""
    random, records = mutator.random, read_sstable(Blob(data))
    key = random.choice(list(records))
    record = parse_record("SavedSlices" if not is_bundle else "BundleEntry" if key else "BundleHeader", records[key])
    mutator.mutate_message(record)
    records[key] = record.SerializeToString(deterministic=True)
    if random.random() < 0.05:
        del records[key]
    body = _encode_block(records)
    body = _append_trailer(
        mutate_bytes(random, body) if random.random() < 0.1 else body, compressed=random.random() < 0.03
    )
    index = _append_trailer(_encode_block({b"\xff": b"\0" + encode_varint(len(body) - 5)}), compressed=False)
    return (
        body + index + (b"\0\0" + encode_varint(len(body)) + encode_varint(len(index) - 5)).ljust(40, b"\0") + data[-8:]
    )


def _encode_block(records):
    entries = [
        b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value for key, value in records.items()
    ]
    return b"".join(entries) + struct.pack("<II", 0, 1)


def _append_trailer(block, compressed):
    block += bytes([compressed])
    return block + struct.pack("<I", compute_masked_crc32c(block))


def mutate_array(random, array):
    array = np.array(array)
    sample = random.random()
    if sample < 0.5 and array.size:
        index = random.randrange(array.size)
        if array.dtype == object:
            array.flat[index] = mutate_bytes(random, array.flat[index])
        else:
            with np.errstate(all="ignore"):
                value = choose_integer(random) if array.dtype.kind in "iub" else random.choice(FLOATS)
                array.flat[index] = np.array(value).astype(array.dtype)
        return array
    shape = list(array.shape) or [1]
    mutate_list(
        random, shape, lambda index: shape.__setitem__(index, random.choice([0, 1, 2, 3, shape[index] + 1, 17]))
    )
    return np.resize(array, shape) if array.size else array.reshape(-1)
