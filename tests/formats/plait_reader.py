"""A reader of `.plait` files that follows docs/format.md and shares no code with Plait."""

import struct

import ml_dtypes
import numpy as np

CHUNK = 262_144
MASK = 2**64 - 1
P1, P2, P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
P4, P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5

# For each message, its fields from number 1 on. "?" marks one of a choice, and "*" a repeated one.
MESSAGES = {
    "Program": "main:Graph blobs:*Blob subgraphs:*Graph",
    "Blob": "offset:uint64 size:uint64 checksums:*fixed64",
    "Graph": "name:bytes statements:*Statement",
    "Statement": "input:?Input constant:?Data variable:?Data node:?Node output:?Output",
    "Input": "name:bytes type:Type",
    "Data": "name:bytes type:Type blob:uint64",
    "Node": "op:bytes operands:*uint64 attributes:*Attribute results:*bytes origin:bytes "
    "sequence:uint64",
    "Output": "name:bytes value:uint64 origin:bytes sequence:uint64",
    "Attribute": "name:bytes boolean:?bool integer:?sint64 real:?double text:?bytes dtype:?bytes "
    "dim:?Dim ints:?Ints shape:?Shape subgraph:?uint64",
    "Type": "dtype:bytes shape:Shape",
    "Shape": "dims:*Dim",
    "Dim": "number:?sint64 expression:?bytes",
    "Ints": "values:*sint64",
}


def rotate(x, bits):
    x &= MASK
    return (x << bits | x >> (64 - bits)) & MASK


def mix(state, word):
    return rotate(state + word * P2, 31) * P1 & MASK


def xxh64(data):
    """For lengths that are multiples of 8, as all of a file's are."""
    words = struct.unpack(f"<{len(data) // 8}Q", data)
    striped = len(words) // 4 * 4
    digest = P5
    if striped:
        lanes = [P1 + P2, P2, 0, -P1]
        for i in range(striped):
            lanes[i % 4] = mix(lanes[i % 4], words[i])
        digest = sum(map(rotate, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            digest = (digest ^ mix(0, lane)) * P1 + P4
    digest += len(data)
    for word in words[striped:]:
        digest = rotate(digest ^ mix(0, word), 27) * P1 + P4
    for shift, factor in ((33, P2), (29, P3), (32, 1)):
        digest &= MASK
        digest = (digest ^ digest >> shift) * factor
    return digest


def take_varint(data):
    length = next(i for i, byte in enumerate(data) if byte < 0x80) + 1
    return sum((data[i] & 0x7F) << 7 * i for i in range(length)), data[length:]


def take(kind, data):
    """The value of type `kind` at the start of `data`, and the rest."""
    if kind in ("fixed64", "double"):
        return struct.unpack_from("<Q" if kind == "fixed64" else "<d", data)[0], data[8:]
    number, data = take_varint(data)
    if kind in ("uint64", "sint64", "bool"):
        signed = number >> 1 ^ -(number & 1)
        return {"uint64": number, "sint64": signed, "bool": number != 0}[kind], data
    body = data[:number]
    return bytes(body).decode() if kind == "bytes" else decode(kind, body), data[number:]


def decode(message, data):
    fields = [field.split(":") for field in MESSAGES[message].split()]
    result = {
        name: [] if kind[0] == "*" else take(kind, b"\0")[0]
        for name, kind in fields
        if kind[0] != "?"
    }
    while data:
        tag, data = take_varint(data)
        name, kind = fields[(tag >> 3) - 1]
        if kind in ("*uint64", "*sint64", "*fixed64"):
            length, data = take_varint(data)
            packed, data = data[:length], data[length:]
            while packed:
                value, packed = take(kind[1:], packed)
                result[name].append(value)
        else:
            value, data = take(kind.lstrip("?*"), data)
            result[name] = [*result[name], value] if kind[0] == "*" else value
    return result


def padded(offset):
    return offset + -offset % 64


def read_blobs(blobs, section):
    end = 0
    for blob in blobs:
        assert blob["offset"] == end
        data = section[end : padded(end + blob["size"])]
        chunks = [data[at : at + CHUNK] for at in range(0, len(data), CHUNK)]
        assert list(map(xxh64, chunks)) == blob["checksums"]
        assert not any(data[blob["size"] :])
        yield data[: blob["size"]]
        end += len(data)
    assert end == len(section)


def read(path):
    """The file's graph as nested dicts, with its "subgraphs" and each datum's "array"."""
    file = memoryview(path.read_bytes())
    magic, version, graph_bytes, data_bytes, *checksums = struct.unpack_from("<8s5Q", file)
    data_start = padded(48 + graph_bytes)
    assert (magic, version, len(file)) == (b"\x89PLAIT\r\n", 1, data_start + data_bytes)
    assert checksums == [xxh64(file[48:data_start]), xxh64(file[:40])]
    program = decode("Program", file[48 : 48 + graph_bytes])
    blobs = list(read_blobs(program["blobs"], file[data_start:]))
    graphs = [*program["subgraphs"], program["main"]]
    for statement in (statement for graph in graphs for statement in graph["statements"]):
        if data := statement.get("constant") or statement.get("variable"):
            name = data["type"]["dtype"]
            dtype = ml_dtypes.bfloat16 if name == "bfloat16" else name
            shape = [dim["number"] for dim in data["type"]["shape"]["dims"]]
            data["array"] = np.frombuffer(blobs[data["blob"]], dtype).reshape(shape)
    return program["main"] | {"subgraphs": program["subgraphs"]}
