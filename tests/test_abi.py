"""Parsing ABIs and signatures, and decoding with them."""

import json

import eth_abi
import pytest
from eth_utils import keccak
from hypothesis import given, settings
from hypothesis import strategies as st

from indexer.abi import codec, files
from indexer.abi.interface import Interface
from indexer.abi.types import BadAbi, from_text

SCALARS = [
    ("uint8", st.integers(0, 255), str),
    ("uint256", st.integers(0, 2**256 - 1), str),
    ("int24", st.integers(-(2**23), 2**23 - 1), str),
    ("int256", st.integers(-(2**255), 2**255 - 1), str),
    ("bool", st.booleans(), bool),
    ("address", st.binary(min_size=20, max_size=20), lambda value: "0x" + value.hex()),
    ("bytes3", st.binary(min_size=3, max_size=3), lambda value: "0x" + value.hex()),
    ("bytes", st.binary(max_size=70), lambda value: "0x" + value.hex()),
    ("string", st.text(max_size=40), lambda value: value.replace("\0", "\ufffd")),
]


def array_of(element, length):
    text, values, as_json = element
    values = st.lists(values, min_size=length, max_size=length or 3)
    return f"{text}[{length or ''}]", values, lambda items: list(map(as_json, items))


def tuple_of(members):
    return (
        f"({','.join(member[0] for member in members)})",
        st.tuples(*(member[1] for member in members)),
        lambda items: {f"arg{at}": members[at][2](item) for at, item in enumerate(items)},
    )


types = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: st.builds(array_of, inner, st.integers(0, 2)) | st.lists(inner, min_size=1, max_size=3).map(tuple_of),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.lists(types, min_size=1, max_size=3), st.data())
def test_decoding_undoes_eth_abi_s_encoding(parameters, data):
    text, values, as_json = tuple_of(parameters)
    drawn, fragment = data.draw(values), from_text("f" + text)
    encoded = eth_abi.encode([parameter[0] for parameter in parameters], drawn)
    assert fragment.selector == keccak(text="f" + text)[:4]
    assert codec.decode(fragment.inputs, encoded, exact=True) == as_json(drawn)
    assert codec.decode(fragment.inputs, encoded + bytes(32), exact=True) is None
    assert codec.decode(fragment.inputs, encoded[:-1], exact=False) is None


def words(*values):
    return b"".join(value.to_bytes(32) for value in values)


@settings(max_examples=200)
@given(types, st.lists(st.sampled_from([0, 1, 2, 3, 32, 64, 96, 2**40, 2**256 - 1]), max_size=12))
def test_hostile_data_gives_output_in_proportion(parameter, values):
    decoded = codec.decode(from_text(f"f({parameter[0]})").inputs, words(*values), exact=False)
    assert len(json.dumps(decoded)) <= 500 * len(values) + 4


def test_offsets_that_all_point_at_one_array_do_not_multiply():
    size = 300  # 27 million values, were each pointer followed
    level = [size, *[32 * size] * size]
    data = words(32, *level, *level, size, *[1] * size)
    assert codec.decode(from_text("f(uint256[][][])").inputs, data, exact=False) is None
    assert codec.decode(from_text("f(uint8[999999999][999999999])").inputs, data, exact=False) is None


@pytest.mark.parametrize(
    ("type", "word", "value"),
    [
        ("address", 2**160, None),
        ("bool", 2, None),
        ("uint8", 256, None),
        ("int8", 128, None),
        ("int8", 2**256 - 128, "-128"),
        ("bytes1", 1, None),
        ("fixed168x10", 2**256 - 15 * 10**9, "-1.5000000000"),
    ],
)
def test_a_word_must_fit_its_type(type, word, value):
    assert codec.decode(from_text(f"f({type})").inputs, words(word), exact=True) == (value and {"arg0": value})


@pytest.mark.parametrize(
    "text",
    [
        "transfer(address,uint256)",
        " transfer( address , uint )",
        "function transfer(address payable to, uint256 amount) external returns (bool);",
    ],
)
def test_signatures_as_people_type_them(text):
    assert files.read_signature(text, "0xA9059CBB").signature == "transfer(address,uint256)"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "f",
        "f(",
        "f(uint7)",
        "f(uint256 uint256)",
        "f(,)",
        "f(())",
        "f(uint256[0])",
        "1f()",
        "f())",
        "f(" * 900,
        "f(bool" + "[]" * 20 + ")",
    ],
)
def test_what_is_no_signature_is_refused(text):
    with pytest.raises(BadAbi):
        files.read_signature(text)


def call(signature, data, *candidates):
    fragments = list(map(from_text, candidates))
    selector = keccak(text=signature)[:4]
    assert {fragment.selector for fragment in fragments} == {selector}
    decoded = Interface().call(selector + data, {selector: fragments})
    return decoded and decoded.fragment.signature


def test_a_colliding_selector_resolves_only_where_one_candidate_fits():
    real, junk = "transfer(address,uint256)", "many_msg_babbage(bytes1)"
    assert call(real, words(5, 6), real, junk) == real
    assert call(real, words(1 << 248), real, junk) == junk
    assert call(real, words(5, 6) + b"tag", real) == real
    assert call(real, words(0, 0) + b"tag", real, junk) is None
    burn, twin = "burn(uint256)", "collate_propagate_storage(bytes16)"
    assert call(burn, words(5), burn, twin) == burn
    assert call(burn, words(1 << 200), burn, twin) is None


def test_an_event_s_values_are_not_guessed_from_its_signature():
    def decode(text, topics, data):
        event = from_text(text, "event")
        return Interface().event([event.selector, *(words(t) for t in topics)], words(*data), {event.selector: [event]})

    assert decode("Paid(address,uint256)", [5], [2**200]).arguments == {"arg0": f"0x{5:040x}", "arg1": str(2**200)}
    assert decode("Paid(address,uint256)", [5], [6])[1:] == (None, "signature")
    assert decode("Paid(address,uint256 indexed)", [5], [6]).arguments == {"arg0": f"0x{6:040x}", "arg1": "5"}
    assert decode("Paid(address,uint256)", [5], [6, 7]) is None


ABI = [{"type": "constructor", "inputs": []}, {"name": "f", "inputs": [{"name": "é", "type": "uint"}]}]


@pytest.mark.parametrize(
    "document",
    [ABI, {"abi": ABI, "bytecode": {"object": "0x"}}, {"contractName": "C", "abi": ABI}, {"output": {"abi": ABI}}],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_abi_files_as_tools_and_editors_save_them(document, encoding):
    text = json.dumps(document, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    assert files.read_abi(text.encode(encoding)).entries == ABI


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "empty"),
        (b'[\n{"name": "f",}]', "not JSON: .* line 2"),
        (b'["\xe9"]', "byte 2 is not utf-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"bytecode": "0x"}', "its keys are bytecode"),
        (b'{"abi": 5}', "not a list"),
        (b"[]", "no function, event or error"),
        (b"[5]", "entry 1 of the ABI: it is not an object"),
        (b'[{"name": "f", "inputs": [{"type": "uint7"}]}]', r"entry 1 \(f\) of the ABI: 'uint7' is not an ABI type"),
        (b'[{"name": "f", "inputs": [{"type": "tuple"}]}]', "tuple has no components"),
        (b'[{"name": "<b>"}]', "no identifier"),
        (b'[{"name": "f", "inputs": 5}]', "not a list of objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_abi_file_names_its_cause(no_collection, content, cause):
    with pytest.raises(BadAbi, match=cause):
        files.read_abi(content)
