"""Small random damage to each format."""

import json
import re

from scratchv.ir import DataType, IRPrinter, IRSerializer, OpCode, parse

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[%@]?[\w.#]+|\s+|.')
_NUMBERS = [-1, 0, 1, 2, 3, 7, 2**31, 2**63, 10**30]
_STRAYS = [*'{}[](),:=%@"\\\n-*', "//", "true", "nan", "1e999", "n", "buffer<f32>", "%x", "else"]
_JSON_STRAYS = [None, True, 1.5, "", "f32[", "n", [], {}, [[]], {"expr": "n"}, {"array": {}}]


def _similar(generator, token, tokens):
    """A replacement of the same kind, so that the damage gets past the reader."""
    for kind in (OpCode, DataType):
        if token in kind._value2member_map_:
            return generator.choice(list(kind)).value
    if token.isdigit():
        return str(generator.choice([*_NUMBERS, "n"]))
    if token in ("true", "false"):
        return "true" if token == "false" else "false"
    return generator.choice([other for other in tokens if other[0] == token[0]])


def mutated_text(generator, program):
    text = IRPrinter().format(program)
    if generator.random() < 0.5:  # inferred types follow the damage
        text = re.sub(r"(?m)^((?:(?!load_const).)*?) : [\w\[\],]+$", r"\1", text)
    lines, tokens = text.splitlines(keepends=True), _TOKEN.findall(text)
    place = generator.choice([i for i, token in enumerate(tokens) if re.match(r"[%@\w]", token)])
    line, other = (generator.randrange(len(lines)) for _ in range(2))
    match generator.randrange(12):
        case 0:
            return parse(text[: generator.randrange(len(text))])
        case 1:
            return parse("".join(lines[:line] + lines[line + 1 :]))
        case 2:
            lines.insert(other, generator.choice([lines.pop, lines.__getitem__])(line))
            return parse("".join(lines))
        case 3:
            tokens[generator.randrange(len(tokens))] = generator.choice(["", *_STRAYS])
        case 4:
            tokens.insert(place, generator.choice(_STRAYS))
        case _:
            tokens[place] = _similar(generator, tokens[place], tokens)
    return parse("".join(tokens))


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def mutated_json(generator, program):
    document = IRSerializer().to_dict(program)
    places = list(_places(document))
    (node, key), (source, other) = generator.choices(places, k=2)
    match generator.randrange(6):
        case 0:
            del node[key]
        case 1:
            node[key] = generator.choice(_JSON_STRAYS)
        case 2:
            node[key] = json.loads(json.dumps(source[other]))
        case _ if type(node[key]) is int:
            node[key] = generator.choice([*_NUMBERS, node[key] + 1, node[key] - 1])
        case _:
            peers = [peer[name] for peer, name in places if name == key]
            node[key] = json.loads(json.dumps(generator.choice(peers)))
    return IRSerializer().from_json(json.dumps(document))


def mutated_binary(generator, program):
    data = bytearray(IRSerializer().to_bytes(program))
    place = generator.randrange(generator.choice([40, len(data), len(data)]))
    digits = [found.start() for found in re.finditer(rb"\d", data)]
    match generator.randrange(5):
        case 0:
            del data[place:]
        case 1:
            data[place] ^= 1 << generator.randrange(8)
        case 2:
            data[place] = generator.randrange(256)
        case _:
            data[generator.choice(digits)] = generator.choice(b"0123456789")
    return IRSerializer().from_bytes(data)


MUTATORS = (mutated_text, mutated_json, mutated_binary)
