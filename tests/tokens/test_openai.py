import base64
import gzip
import hashlib
import io
from importlib.resources import files

import pytest
from PIL import Image

from service.tokens.openai import openai_counter
from service.tokens.schemas import format_section, tools_section
from service.tokens.vocabulary import CL100K, O200K

GPT_4O = openai_counter("gpt-4o")
USER = {"role": "user", "content": "Hello there"}
TOOLS = {"tools": [{"type": "function", "function": {"name": "track"}}]}


def picture(width, height, kind="PNG", **options):
    data = io.BytesIO()
    Image.new("L", (width, height)).save(data, kind, **options)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data.getvalue()).decode()}"


def part_cost(part, model="gpt-4o"):
    counter = openai_counter(model)
    return counter.message({"role": "user", "content": [part]}) - counter.message({"role": "user", "content": []})


def image(url, **fields):
    return {"type": "image_url", "image_url": {"url": url, **fields}}


def calling(*arguments):
    calls = [{"id": "c", "type": "function", "function": {"name": "track", "arguments": text}} for text in arguments]
    return {"role": "assistant", "content": None, "tool_calls": calls}


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("cl100k_base", "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"),
        ("o200k_base", "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"),
    ],
)
def test_the_shipped_vocabularies_are_those_that_tiktoken_pins(name, digest):
    packed = (files("service.tokens") / "vocabularies" / f"{name}.tiktoken.gz").read_bytes()
    assert hashlib.sha256(gzip.decompress(packed)).hexdigest() == digest


@pytest.mark.parametrize("vocabulary", [CL100K, O200K])
@pytest.mark.parametrize(
    "unit", ["It's  late.\n\n  Go home! ", "你好，我想订酒店。", '{"a":[1,22],"bc":"d"},', "line\n"]
)
def test_counting_in_pieces_changes_nothing(vocabulary, unit):
    assert vocabulary.count(unit * 3_000) == vocabulary.count_piece(unit * 3_000)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("gpt-4o-2024-08-06", "gpt-4o"),
        ("chatgpt-4o-latest", "gpt-4o"),
        ("gpt-4.1", "gpt-4o"),
        ("ft:gpt-4o-mini-2024-07-18:acme::abc", "gpt-4o-mini"),
        ("gpt-35-turbo", "gpt-4"),
        ("gpt-4-turbo-2024-04-09", "gpt-4"),
        ("o3-mini", "o3"),
        ("openai/gpt-5-2025-08-07", "gpt-5"),
        ("gpt-5.4-mini-2026-03-17", "gpt-5-mini"),
        ("gpt-5.12", "gpt-5.4"),
    ],
)
def test_models_find_their_family(model, family):
    assert openai_counter(model).name == family


@pytest.mark.parametrize("model", ["qwen-max", "gpt-oss-20b", "gpt-4all", "olmo", "gpt2", ""])
def test_other_models_have_no_openai_counter(model):
    assert openai_counter(model) is None


@pytest.mark.parametrize(("model", "tokens"), [("gpt-4", 9), ("gpt-4o", 9), ("gpt-5", 8), ("o4-mini", 8)])
def test_a_plain_prompt(model, tokens):
    assert openai_counter(model).prompt([USER], {"temperature": 0}) == tokens


def test_a_name_joins_the_header():
    assert GPT_4O.message({**USER, "name": "Ada"}) == GPT_4O.message(USER) + 2


def test_tools_share_the_frame_of_a_system_message():
    system = {"role": "system", "content": "Be brief."}
    assert GPT_4O.prompt([USER], TOOLS) == GPT_4O.overhead(TOOLS) + GPT_4O.message(USER)
    assert GPT_4O.prompt([system], TOOLS) == GPT_4O.overhead(TOOLS) + GPT_4O.message(system) - 4


def test_a_forced_choice_costs_tokens():
    forced = {**TOOLS, "tool_choice": {"type": "function", "function": {"name": "track"}}}
    assert GPT_4O.overhead(forced) == GPT_4O.overhead(TOOLS) + 8


def test_calls_are_minified_and_parallel_ones_are_wrapped():
    assert GPT_4O.message(calling('{ "a": 1 }')) == GPT_4O.message(calling('{"a":1}'))
    assert GPT_4O.message(calling("{}", "{}")) > 2 * GPT_4O.message(calling("{}"))


def test_a_result_in_parts_is_quoted_only_after_a_parallel_call():
    result = {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": 'a "b"\n' * 9}] * 2}
    for call, quoted in ((calling("{}"), False), (calling("{}", "{}"), True)):
        parts = GPT_4O.overhead({}) + GPT_4O.message(call) + GPT_4O.message(result)
        assert (GPT_4O.prompt([call, result], {}) == parts) is quoted


def test_tools_are_written_as_types():
    parameters = {
        "$defs": {"Stop": {"properties": {"next": {"$ref": "#/$defs/Stop"}}}},
        "properties": {
            "speed": {"enum": ["slow", "fast"], "description": "How soon.", "default": "slow"},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
            "floor": {"type": ["integer", "null"]},
        },
        "required": ["stops"],
    }
    function = {"name": "ship", "description": "Send it.\n\n  Once.", "parameters": parameters}
    assert tools_section([function], inline=True).split("\n")[6:-2] == [
        "// Send it.",
        "// Once.",
        "type ship = (_: {",
        "// How soon.",
        'speed?: "slow" | "fast", // default: slow',
        "stops: { next?: Stop }[],",
        "floor?: number | null,",
        "}) => any;",
    ]


def test_references_do_not_expand_without_bound():
    levels = {str(n): {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"}} for n in range(20)}
    function = {"name": "f", "parameters": {"$defs": levels, "$ref": "#/$defs/0"}}
    assert len(tools_section([function], inline=True)) < 1_000_000


def test_a_format_hides_keywords_but_not_fields_of_the_same_name():
    schema = {"properties": {"required": {}}, "required": ["required"], "additionalProperties": False}
    assert format_section({"name": "n", "schema": schema}).endswith('## n\n\n{"properties":{"required":{}}}')


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        ("gpt-4o", (10, 10), 255),
        ("gpt-4o", (1024, 1024), 765),
        ("gpt-4o", (2048, 4096), 1105),
        ("gpt-4o", (9000, 1), 765),
        ("gpt-4o-mini", (10, 10), 8500),
        ("gpt-4.1-mini", (1024, 1024), 1660),
        ("gpt-4.1-mini", (1800, 2400), 2354),
    ],
)
def test_images_cost_by_size(model, size, tokens):
    assert part_cost(image(picture(*size)), model) == tokens


@pytest.mark.parametrize("kind", ["JPEG", "GIF", "WEBP"])
def test_other_image_formats(kind):
    assert part_cost(image(picture(600, 400, kind))) == 425


def test_a_size_behind_400_kb_of_metadata_is_found():
    assert part_cost(image(picture(600, 400, "JPEG", icc_profile=bytes(400_000)))) == 425


@pytest.mark.parametrize("url", ["https://shop.invalid/a.png", "data:image/png;base64,@@@é", "data:", None])
def test_an_image_of_unknown_size_costs_the_most_it_can(url):
    assert part_cost(image(url)) == 1445
    assert part_cost(image(url, detail="low")) == 85


def test_audio_and_files_are_not_counted_as_their_base64():
    assert part_cost({"type": "input_audio", "input_audio": {"data": "A" * 320_000, "format": "wav"}}) == 316
    assert part_cost({"type": "file", "file": {"file_id": "file-1"}}) == 4_000
