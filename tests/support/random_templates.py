"""Seeded templates. Most expressions are of the type that their place needs, and a few are not."""

import random
import re

# Cyrillic is found only in a user's variables, and "q" only in the others.
PLAIN = {
    "said": ' ж Юля,\n"юг" д\'ж \t',
    "turns": [{"k": "Ж", "n": 2}, {"k": "д ю", "n": 1, "юг": [None]}, {"k": "ж", "n": 2}],
}
VARIABLES = PLAIN | {
    "s": "aq, Bé\u2003ß-q😀\r\n\x01<a> ",
    "empty": "",
    "i": 3,
    "j": -7,
    "f": 2.5,
    "nothing": None,
    "numbers": [3, 1, 2, 1],
    "words": ["q", "B", "a", "b", ""],
    "d": {"b": 1, "a": "q", "C": [1.5, True]},
}

# A capital letter between backticks stands for what that rule makes.
EXPRESSIONS = {
    "S": (
        "s; said; empty; 'a'; \"q,\"; ' '; '\\n'; 'é\\u00df\\x41'; turns[1].k; words[0]; 'a' 'B'",
        "(`S` + `S`); (`A` ~ `A`); (`S` * `K`); `S`[`B`:`B`]; `S`[`B`:`B`:`T`]; `S`.strip();"
        "`S`.lstrip(`S`); `S`.rstrip(`S`); (`S`|trim); (`S`|trim(`S`)); `S`.upper(); (`A`|lower);"
        "(`S`|title); `S`.title(); (`S`|capitalize); `S`.replace(`S`, `S`);"
        "(`S`|replace(`S`, `A`, `K`)); (`L`|join(`S`)); `S`.join(`W`); (`A`|string); (`A`|tojson);"
        "(`A`|tojson(indent=`K`, sort_keys=true)); (`A`|tojson(true, separators=(`S`, ':')));"
        "('%s-%%%r %d' % (`A`, `A`, `I`)); '{}{{{n}}}'.format(`A`, n=`A`); ('%s'|format(`A`));"
        "(`S`|indent(`K`, `C`, `C`)); (`S`|reverse); `S`.removeprefix(`S`); `S`.removesuffix(`S`);"
        "(`S` if `C` else `S`); (`S` or `S`); (`S`|e ~ ''); ((`S` + `S`|safe) ~ '');"
        "(turns|join(`S`, attribute='k'))",
    ),
    "I": (
        "i; j; 0; 1; 2; 1_0; numbers.0; true",
        "(`I` + `I`); (`I` - `I` * `I`); (`I` // `I`); (`I` % `I`); (i ** 2); (-`I`); (`I`|abs);"
        "(`S`|length); (`L`|count); `S`.find(`S`); `S`.rfind(`S`); `S`.count(`S`); (`F`|int);"
        "(`S`|int(`I`)); (`I`|string|int); (numbers|sum); `L`.count(`A`); words.index(`S`);"
        "(turns|sum('n', `I`))",
    ),
    "F": (
        "f; 0.1; 1e-5; 3.0; 123456.789e3",
        "(`F` + `I`); (`F` * `F`); (`I` / `I`); (`F` // `I`); (`F` % `I`); (-`F`); (`I`|float);"
        "(`F`|string|float); (i ** -1)",
    ),
    "C": (
        "true; False; i; empty; missing; nothing",
        "(`A` == `A`); (`A` != `A`); (`I` < `I` <= `F`); (`S` > `S`); (`W` >= `W`); (`S` in `S`);"
        "(`A` not in `L`); (`S` in `D`); (not `A`); (`C` and `C` or not `C`); (`A` is `Q`);"
        "(`A` is not `Q`); (`I` is odd); (`I` is divisibleby 3); `S`.startswith(`S`);"
        "`S`.endswith((`S`, `S`)); (`A` is in `L`); (`A` is sameas none); (`D`.items is defined);"
        "(not `L`|select)",
    ),
    "W": (
        "words; []",
        "[`S`, `S`]; `S`.split(); `S`.split(`S`); `S`.split(none, `K`); `S`.rsplit(`S`, `K`);"
        "`S`.rsplit(maxsplit=`K`); `S`.splitlines(`Y`); (`S`|list); (`W` + `W`); (`W`|sort);"
        "(`W`|sort(`Y`, `C`)); (`W`|unique|list); (`W`|map('upper')|list); (`D`.keys()|list);"
        "(`W`|map('replace', `S`, `S`)|list); (`W`|reject('eq', `S`)|list);"
        "(turns|map(attribute='k')|list)",
    ),
    "L": (
        "numbers; turns; words",
        "`W`; [`A`, `A`]; (`L` + `L`); (`K` * `L`); `L`[`B`:`B`]; `L`[`B`:`B`:`T`];"
        "(range(`K`, `K`, `T`)[`B`:`B`:`T`]|list); (`L`|reverse|list); (`L`|select('`Q`')|list);"
        "(`L`|reject|list); (turns|selectattr('n', '>', `I`)|list); (turns|rejectattr('юг')|list);"
        "(turns|sort(`Y`, attribute='n')); (`D`|items|list); (`D`.values()|list); (`D`|dictsort);"
        "(turns|map(attribute='юг.0', default=`I`)|list); (`D`.items()|list)",
    ),
    "D": (
        "d; turns[1]; {}",
        "{`S`: `A`, `S`: `A`}; dict(`D`, a=`A`); dict(**`D`); {'a': {'b': `A`}}",
    ),
    "A": (
        "`S`; `I`; `F`; `L`; `D`; none; missing; x; y; ns.v",
        "`S`; `S`; `I`; `F`; `C`; `L`; `D`; (`A`, `A`); (`A`,); `L`[`I`]; `S`[`I`]; `D`[`S`];"
        "`D`.a; `D`.get(`S`); `D`.get('b', `A`); (`L`|first); (`S`|last); (`W`|max); (numbers|min);"
        "(`A`|default(`A`)); (`A`|d(`A`, true)); (`A` if `C`); (`A` and `A`); `A`.n;"
        "(`L`|select|first)",
    ),
}
STATEMENTS = (
    "`_`; {{`<` `A` `~`}}; {`[` set x = `A` `]`}; {`[` set ns.v = `A` `]`}; {#`<` note `>`#}",
    "`P``_``P`; `P``P``P`;"
    "{`[` if `C` `]`}`P`{`[` elif `C` `]`}`P`{`[` else `]`}`P`{`[` endif `]`};"
    "{`[` for x in `L` `]`}`P`{{ loop.`O` }}`P`{`[` endfor `]`}{{ x }};"
    "{% for y in `S` if ns.v != y %}{{ loop.`O` }}{% set ns.v = y %}`P`{% else %}`P`{% endfor %};"
    "{% for x, y in `D`|items %}{% if `C` %}{% `J` %}{% endif %}`P`{% else %}-{% endfor %};"
    "{`[` set y | upper `]`}`P`{`[` endset `]`}{{ y }}; {% set x, y = `A`, `A` %};"
    "{% macro m(x, y=`I`) %}`P`{{ x }}{{ y }}{% endmacro %}{{ m(`A`) ~ m(y=`A`) ~ m(*[1, `A`]) }};"
    "{% filter trim %}`P`{% endfilter %}; {`[` generation `]`}`P`{`[` endgeneration `]`};"
    "{`[` raw `~`%}`_`{{ x }}`_`{`[` endraw `]`}",
)
RULES = {
    name: [[form.strip() for form in forms.split(";")] for forms in pair]
    for name, pair in (EXPRESSIONS | {"P": STATEMENTS}).items()
}
WORDS = {
    "K": ["0", "1", "2", "-1", "i"],
    "B": ["", "", "1", "-1", "i", "j", "100", "none"],
    "T": ["1", "-1", "2", "-2", "j"],
    "Q": ["defined", "none", "string", "mapping", "iterable", "sequence", "number", "integer"]
    + ["float", "boolean", "true", "false", "undefined", "callable"],
    "O": ["index", "index0", "first", "last", "length", "revindex", "revindex0", "previtem"]
    + ["nextitem", "depth"],
    "Y": ["true", "false"],
    "J": ["break", "continue"],
    "_": ["", " ", "\n", "\n  ", "q \n\n", "\r\n\t", " q ", "\u2003", "} {q"],
    "<": ["", "", "-", "+"],
    ">": ["", "", "-", "+"],
    "~": ["", "", "-"],
    "[": ["%", "%", "%-", "%+"],
    "]": ["%", "%", "-%", "+%"],
}
# jinja2 folds an expression of constants by looser rules, so a misfit is always a variable.
MISFITS = ["missing", "nothing", "i", "s", "numbers", "d"]


def expand(rng, name, depth):
    if name in WORDS:
        return rng.choice(WORDS[name])
    if name != "P" and rng.random() < 0.015:
        return rng.choice(MISFITS)
    form = rng.choice(RULES[name][depth > 0 and rng.random() < 0.85])

    def part(match):
        starts_expression = name == "P" and match[1] != "P"
        return expand(rng, match[1], rng.randint(0, 2) if starts_expression else depth - 1)

    return re.sub("`(.)`", part, form)


def random_template(seed):
    rng = random.Random(seed)
    body = expand(rng, "P", 2) if seed % 3 == 0 else "{{ " + expand(rng, "A", 3) + " }}"
    return "{% set ns, x, y = namespace(v=0), 1, 'q' %}" + body
