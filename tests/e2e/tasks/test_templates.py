"""Chat templates against jinja2, and their errors, limits and marks of a user's text."""

import os
import re

import pytest

from support.chat_templates import TEMPLATES, Raised, render_with_jinja
from support.random_templates import PLAIN, VARIABLES, random_template
from support.rendering import Renderer, with_plain_in_guillemets


@pytest.fixture(scope="module")
def ours():
    with Renderer() as renderer:
        yield renderer


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


TOOL = {"name": "tide", "description": 'The "next" <tide>, à Brest', "return": 1.5, "needs": []}
USE = {"type": "function", "function": {"name": "tide", "arguments": {"days": [1, None, True]}}}
CHATS = [
    [turn("user", "Hello")],
    [turn("system", " Be brief.\n"), turn("user", " 世界 {{ 1 }} "), turn("assistant", "Yes. ")],
    [turn("user", "a"), turn("assistant", "<think>\nb\n</think>\n\nc")] * 2,
    [turn("user", "When?"), turn("assistant", "", tool_calls=[USE]), turn("tool", '"6:10"')],
    [turn("user", "a"), turn("assistant", "", tool_calls=[USE, USE]), *[turn("tool", "b")] * 2],
    [turn("user", "a"), turn("user", "b")],
]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "today": "May"}
EXTRAS = [
    {},
    {"add_generation_prompt": True, "tools": None, "enable_thinking": False},
    {"add_generation_prompt": True, "tools": [{"type": "function", "function": TOOL}] * 2},
]


@pytest.mark.parametrize("style", TEMPLATES)
def test_styles(ours, style):
    for variables in ({"messages": chat} | TOKENS | extra for chat in CHATS for extra in EXTRAS):
        reply = ours.render(TEMPLATES[style], variables, ["messages"])
        try:
            assert reply.get("text") == render_with_jinja(TEMPLATES[style], **variables), reply
        except Raised as raised:
            assert (reply.get("code"), reply.get("error")) == ("bad_request", str(raised))


def test_random_templates(ours):
    seeds = range(*map(int, os.environ.get("TEMPLATE_SEEDS", "0:500").split(":")))
    rendered = 0
    for source in map(random_template, seeds):
        reply = ours.render(source, VARIABLES, PLAIN)
        try:
            wanted = render_with_jinja(source, **VARIABLES)
        except Exception:
            assert "error" in reply, source
            continue
        assert reply.get("text") == wanted, (source, reply)
        rendered += 1
        parts = re.split("[«»]", with_plain_in_guillemets(reply))
        assert "q" not in "".join(parts[1::2]).lower(), source
        if "юг" not in source:
            assert not re.search("[А-я]", "".join(parts[::2])), source
    assert rendered > 0.75 * len(seeds)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize(
    "source",
    [
        "",
        " {% if 1 %}\r\n a\r\n\t{# b #}\n {%+ endif +%}\n\n",
        r"{{ '\101\x41\u00e9\U0001F600\a\q\'' }}" + "{{ 'a\\\nb' }}",
        "{{ 1 + 2 * 3 ** 2 - -4 // 3 }} {{ 1 ~ 2 * 2 }} {{ -j|abs }} {{ 'a' + s|length|string }}",
        "{{ not 1 == 2 and 0 or 3 }} {{ 1 if 0 else 2 if 0 else 3 }} {{ {'a': {'b': 1}}}} {{ 1, }}",
        "{{ [1e16, 1e15, 1e-4, 1e-5, -0.0, 5e-324, 0.1 + 0.2, f * 1e308, -f * 1e308] }}",
        "{{ {1: f * 1e308, none: (), 2.5: {}, false: '\\x7f\\b'}|tojson(indent='\\t') }}",
        "{{ 9007199254740993 == 9007199254740992.0 }} {{ -9223372036854775807 - 1 }}",
        "{{ 'ΟΔΟΣ Σ İ'|lower }} {{ 'ßﬁǆŉ'|upper }}",
        "{{ \"ǆ it's ßa ᾳ\".title() }} {{ 'ßa b(c'|title }}",
        "{{ ['\\xa0\\u200b\\U000e0001é', \"'\", '\\'\"'] }}",
        "{{ d['items'] is defined }} {{ {'items': 1}['items'] }} {{ {'items': 1}.items == 1 }}",
        "{% set odd = numbers|select('odd') %}{{ odd|first }}{{ odd|list }}{{ odd|list }}",
        "{% set a = s + 'a' %}{% set b = a + 'b' %}{{ a + 'c' }}{{ b|length ~ a|length ~ b }}",
        "{% set a = [1] + [2] + [3] %}{% set b = a + [4] %}{{ a + [5] }}{{ b }}{{ a[1:] + [6] }}",
        "{% set n = namespace(d={}) %}{% for k in range(40) %}"
        "{% set n.d = dict(n.d, **{'k' ~ k % 30: k}) %}{% endfor %}{{ n.d ~ n.d.k3 ~ n.d.x }}",
        "{% for x in [1, 2] %}{{ i }}{% set i = x %}{{ i }}{% endfor %}{{ i }}{{ x }}",
        "{% for a, (b, c) in [[1, 'xy']] %}{% for _ in [1, 2] %}{% endfor %}{{ loop.index ~ c }}"
        "{% endfor %}",
        "{% set n = namespace(go=true) %}{% for x in numbers if n.go %}{{ x }}"
        "{% set n.go = x != 1 %}{% endfor %}",
        "{% macro m(n, end=n) %}{{ i }}{{ m(n - 1, end) if n else end }}{% endmacro %}"
        "{% set i = 0 %}{% for i in [5] %}{{ m(50) }}{% endfor %}",
        "{% if false %}{{ s|wordcount_of is prime }}{{ s.zfill(2) }}{{ other() }}{% endif %}ok",
        "{{ strftime_now('%%Y: %C, %-j.')|length > 9 }} {{ strftime_now('é %C') }}",
    ],
)
def test_corners(ours, source):
    reply = ours.render(source, VARIABLES)
    assert reply.get("text") == render_with_jinja(source, **VARIABLES), reply
    assert reply["plain"] == []


@pytest.mark.parametrize(
    "source, wanted",
    [
        ("{{ '<' + u + '>' ~ u|trim }}", "<« aß,\n»>«aß,»"),
        ("{{ ('<' + u + '>')[::-2] }}{{ ('<' + u)[:2] }}{{ u[1] }}", ">«,a»<<« a»"),
        ("{{ ('x' + u + 'y').split(',')|join('-')|upper }}", "X« ASS»-«\n»Y"),
        ("{{ u.replace('a', 'b') }}{{ 'xyz'|replace('y', u[1]) }}", "« »b«ß,\n»x«a»z"),
        ("{{ [u, 'x'] }}", "['« aß,\\n»', 'x']"),
        ("{{ {u[1]: u}|tojson(ensure_ascii=true) }}", '{"«a»": "« a\\u00df,\\n»"}'),
        ("{{ '<%s>' % u[1] }}{{ '<{}>'.format(u[1]) }}", "<«a»><«a»>"),
        ("{{ (u + 'x')|indent(1) }}", "« aß,\n» x"),
        ("{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(u[1]) * 2 }}", "<«a»><«a»>"),
        ("{% set x %}<{% for c in u[1:3] %}{{ c }}.{% endfor %}{% endset %}{{ x }}", "<«a».«ß»."),
        ("{{ code }}{{ code[:1]|e }}{{ strftime_now('x' + u[1]) }}", "«<{{ 1 }}&lt;»x«a»"),
    ],
)
def test_plain_text_stays_plain(ours, source, wanted):
    reply = ours.render(source, {"u": " aß,\n", "code": "<{{ 1 }}"}, ["u", "code"])
    assert with_plain_in_guillemets(reply) == wanted


def check_error(ours, source, code, message):
    reply = ours.render("one\n{# two\n#} " + source, VARIABLES)
    assert reply.get("code") == code, reply
    assert reply["error"].startswith("the chat template, line 3: ")
    assert message in reply["error"]


@pytest.mark.parametrize(
    "source, construct",
    [
        ("{% include 'a' %}", "the statement 'include'"),
        ("{% for x in s recursive %}{% endfor %}", "a recursive loop"),
        ("{{ s|wordwrap }}", "the filter 'wordwrap'"),
        ("{{ words|map('urlize')|list }}", "the filter 'urlize'"),
        ("{{ s is escaped }}", "the test 'escaped'"),
        ("{{ s.zfill(3) }}", "the method 'zfill' of a string"),
        ("{{ words.append(3) }}", "the method 'append' of a list"),
        ("{{ lipsum() }}", "the function 'lipsum'"),
        ("{{ s|int(base=2) }}", "the argument 'base' of int"),
        ("{{ '%5s' % s }}", "the format '%5'"),
        ("{{ '{:>3}'.format(s) }}", "the format '{:>3}'"),
        ("{{ words|select }}", "printing an iterator"),
        ("{{ {'a': s.strip}.a() }}", "calling 'strip' apart from its object"),
    ],
)
def test_what_we_lack_is_named(ours, source, construct):
    check_error(ours, source, "unsupported", construct + " is not supported")


@pytest.mark.parametrize(
    "source, message",
    [
        ("{% if s %}", "expected 'endif', but the template ends"),
        ("{% for x in s %}{% endif %}", "expected 'endfor', not 'endif'"),
        ("{% endfor %}", "unexpected 'endfor'"),
        ("{% break %}", "'break' is not directly within a loop"),
        ("{{ 1 + }}", "expected an expression, not '}}'"),
        ("{{ s ", "a tag is not closed"),
        ("{{ 'a }}", "a string is not closed"),
        ("{# a", "a comment is not closed"),
        ("{{ '\\x4' }}", "a malformed escape"),
        ("{{ missing.role }}", "'missing' is undefined"),
        ("{{ 'a' + d.role }}", "'role' is undefined"),
        ("{{ 'a' + words }}", "'+' cannot take a string and a list"),
        ("{% for x in nothing %}{% endfor %}", "none is not iterable"),
        ("{% set d.a = 1 %}", "'d' is not a namespace"),
        ("{% set a, b = words %}", "5 values cannot be unpacked into 2 names"),
        ("{% macro m() %}{% endmacro %}{{ m(1) }}", "the macro 'm' got too many arguments"),
        ("{{ 1 % 0 }}", "division by zero"),
        ("{{ 9223372036854775808 }}", "overflows"),
        ("{{ 9223372036854775807 + 1 }}", "overflows"),
        ("{{ (-9223372036854775807 - 1) // -1 }}", "overflows"),
        ("{{ -(-9223372036854775807 - 1) }}", "overflows"),
        ("{{ 2 ** 63 }}", "overflows"),
        ("{{ 1e19|int }}", "overflows"),
    ],
)
def test_mistakes(ours, source, message):
    check_error(ours, source, "bad_request", message)


def repeatedly(start, step, times):
    loop = f"{{% for _ in range({times}) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}"


ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
LIMITS = {
    "brackets": ("{{ " + "[" * 50000 + "]" * 50000 + " }}", "nested more than 200 deep"),
    "signs": ("{{ " + "-" * 50000 + "1 }}", "nested more than 200 deep"),
    "negations": ("{{ " + "not " * 50000 + "1 }}", "nested more than 200 deep"),
    "blocks": ("{% if 1 %}" * 5000, "nested more than 200 deep"),
    "targets": ("{% set " + "(" * 50000 + " %}" + ")" * 50000 + "%}", "nested more than 200 deep"),
    "chain": ("{{ 1" + "+1" * 50000 + " }}", "nested more than 1000 deep"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested more than 1000 deep"),
    "deep value": (repeatedly("[]", "[n.v]", 5000) + "{{ n.v }}", "nested more than 1000 deep"),
    "deep map": ("{{ s|map(*['map'] * 5000) }}", "nested more than 1000 deep"),
    "long text": (repeatedly("'a'", "n.v ~ n.v", 64), "it makes a text of more than"),
    "long list": (repeatedly("[1]", "n.v + n.v", 64), "the memory limit for one rendering"),
    "long range": ("{{ range(100001)|length }}", "a range has more than 100000 items"),
    "long search": (repeatedly("'a' * 500000", "n.v if 'b' not in n.v", 9999), "too many steps"),
    "long loop": (ENDLESS, "too many steps"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(ours, limit):
    source, message = LIMITS[limit]
    check_error(ours, source, "too_large", message)


def test_values_that_hold_themselves(ours):
    assert "nested more than 1000 deep" in ours.render("a", cycle=True)["error"]
    source = "{% set n = namespace() %}{% set n.v = [n] %}"
    assert ours.render(source + "{{ n.v == n.v[0].v[:] }}")["text"] == "True"
    check_error(ours, source + "{{ n.v }}", "unsupported", "printing a namespace")


def test_the_callers_limits_hold(ours):
    assert ours.render(ENDLESS, deadline_ms=1)["code"] == "deadline_exceeded"
    assert "for the test" in ours.render("{{ ('a' * 500000)|length }}", memory=100000)["error"]


def test_each_allocation_may_fail(ours):
    reply = ours.render(TEMPLATES["mistral"], {"messages": CHATS[3]} | TOKENS, starve=True)
    assert reply["starved"] > 5 and "[TOOL_RESULTS]" in reply["text"]


ACCUMULATING = """
{%- set n = namespace(text='', seen=[]) %}
{%- for turn in messages %}
    {%- set n.seen = n.seen + [messages[loop.index:]|length] %}
    {%- set n.text = n.text + (' ' if n.text|length and n.text[-1] != ' ' else '') + turn.content %}
{%- endfor %}
{{- n.text }}{{ n.seen|sum }}"""


@pytest.mark.parametrize("style", [*TEMPLATES, "accumulating"])
def test_many_messages(ours, style):
    """Work that grew with the square of their number would pass the allowance or this memory."""
    messages = [turn(("user", "assistant")[i % 2], f"é, number {i}") for i in range(10000)]
    source = TEMPLATES.get(style, ACCUMULATING)
    reply = ours.render(source, {"messages": messages} | TOKENS, memory=16 << 20)
    assert reply.get("text", reply.get("error")).count("é, number") == 10000


def test_a_long_message(ours):
    variables = {"messages": [turn("user", "some words" * 10**6)]} | TOKENS
    source = "{% set all %}" + TEMPLATES["mistral"] + "{% endset %}{{ all|length }}"
    reply = ours.render(source, variables, ["messages"], memory=128 << 20)
    assert reply.get("text") == render_with_jinja(source, **variables), reply


def test_a_loop_over_a_long_text(ours):
    """Templates for pictures expect a list of parts, and so walk a string point by point."""
    source = "{% for part in text if part.type %}{% else %}no parts{% endfor %}"
    reply = ours.render(source, {"text": "aé" * 200000}, memory=4 << 20)
    assert reply.get("text") == "no parts", reply
