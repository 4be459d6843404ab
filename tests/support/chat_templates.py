"""Chat templates in the styles of five model families, and jinja2 as transformers sets it up."""

import functools
import json
from datetime import datetime

import jinja2.ext
import jinja2.nodes
import jinja2.sandbox

SMOLLM2 = """\
{% for turn in messages %}{% if loop.first and turn['role'] != 'system' %}{{ '<|im_start|>system
You answer briefly.<|im_end|>
' }}{% endif %}{{ '<|im_start|>' + turn['role'] + '
' + turn['content'] + '<|im_end|>
' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant
' }}{% endif %}"""

LLAMA3 = r"""
{%- macro header(role) -%}
    {{ '<|start_header_id|>' + role + '<|end_header_id|>\n\n' }}
{%- endmacro %}
{%- if today is not defined %}
    {%- set today = strftime_now('%b %Y') if strftime_now is defined else 'unknown' %}
{%- endif %}
{#- The instructions share the first turn with the date and the tools. #}
{%- set rules = '' %}
{%- if messages[0].role == 'system' %}
    {%- set rules, messages = messages[0].content | trim, messages[1:] %}
{%- endif %}
{{- bos_token + header('system') + 'Month: ' + today + '\n' }}
{%- if tools is defined and tools is not none %}
    {{- 'To use a tool, reply with its name and parameters as JSON.\n' }}
    {%- for tool in tools %}
        {{- tool | tojson(indent=4) + '\n' }}
    {%- endfor %}
{%- endif %}
{{- rules + '<|eot_id|>' }}
{%- for turn in messages %}
    {%- if 'tool_calls' in turn %}
        {%- if not turn.tool_calls | length == 1 %}
            {{- raise_exception('A turn may call one tool.') }}
        {%- endif %}
        {%- set used = turn.tool_calls[0].function %}
        {{- header('assistant') }}
        {{- {'name': used.name, 'parameters': used.arguments} | tojson }}
    {%- elif turn.role == 'tool' %}
        {{- header('ipython') }}
        {%- if turn.content is mapping or turn.content is iterable %}
            {{- turn.content | tojson }}
        {%- else %}
            {{- turn.content }}
        {%- endif %}
    {%- else %}
        {{- header(turn.role) + turn['content'] | trim }}
    {%- endif %}
    {{- '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- header('assistant') }}
{%- endif %}
"""

QWEN3 = r"""
{%- set state = namespace(question=messages | length - 1, searching=true) %}
{%- for turn in messages[::-1] %}
    {%- if state.searching and turn.role == 'user' and turn.content is string
           and not (turn.content.startswith('<result>') and turn.content.endswith('</result>')) %}
        {%- set state.question = (messages | length - 1) - loop.index0 %}
        {%- set state.searching = false %}
    {%- endif %}
{%- endfor %}
{%- if tools %}
    {{- '<|im_start|>system\n<tools>\n' ~ tools | map('tojson') | join('\n') }}
    {{- '\n</tools><|im_end|>\n' }}
{%- endif %}
{%- for turn in messages %}
    {%- set said = turn.content if turn.content is string else '' %}
    {%- if turn.role == 'assistant' %}
        {%- set thought = '' %}
        {%- if '</think>' in said %}
            {%- set thought = said.split('</think>')[0].split('<think>')[-1].strip('\n') %}
            {%- set said = said.split('</think>')[-1].lstrip('\n') %}
        {%- endif %}
        {{- '<|im_start|>assistant\n' }}
        {#- Only the thoughts since the last question are kept. #}
        {%- if loop.index0 > state.question and thought %}
            {{- '<think>\n' + thought.rstrip() + '\n</think>\n\n' }}
        {%- endif %}
        {{- said }}
        {%- for use in turn.tool_calls %}
            {%- set use = use.function or use %}
            {{- '\n' if said or not loop.first }}
            {{- '<tool_call>\n{"name": "%s", "arguments": ' % use.name }}
            {{- use.arguments if use.arguments is string else use.arguments | tojson }}
            {{- '}\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- elif turn.role == 'tool' %}
        {%- if loop.first or messages[loop.index0 - 1].role != 'tool' %}
            {{- '<|im_start|>user' }}
        {%- endif %}
        {{- '\n<result>' + said + '</result>' }}
        {%- if loop.last or loop.nextitem.role != 'tool' %}
            {{- '<|im_end|>\n' }}
        {%- endif %}
    {%- else %}
        {{- '<|im_start|>' + turn.role + '\n' + said + '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is defined and enable_thinking is false %}
        {{- '<think>\n\n</think>\n\n' }}
    {%- endif %}
{%- endif %}
"""

GEMMA = r"""{{ bos_token }}
{%- set has_rules = messages[0]['role'] == 'system' -%}
{%- for turn in (messages[1:] if has_rules else messages) -%}
    {%- if (turn['role'] == 'user') != (loop.index is odd) -%}
        {{ raise_exception('The user and the assistant must take turns.') }}
    {%- endif -%}
    <start_of_turn>{{ {'assistant': 'model'}.get(turn['role'], turn['role']) }}
    {{- '\n' + (messages[0]['content'] + '\n\n' if has_rules and loop.first else '') }}
    {%- generation -%}
        {%- if turn['content'] is string -%}
            {{ turn['content'] | trim }}
        {%- else -%}
            {{ turn['content'] | selectattr('type', 'eq', 'text') | map(attribute='text')
               | map('trim') | join }}
        {%- endif -%}
    {%- endgeneration -%}
    <end_of_turn>
{% endfor -%}
{%- if add_generation_prompt -%}
    <start_of_turn>model
{% endif -%}
"""

MISTRAL = r"""
{%- set rules = messages | selectattr('role', 'equalto', 'system') | map(attribute='content')
                | join('\n\n') %}
{%- set questions = messages | selectattr('role', 'equalto', 'user') | list %}
{%- set chat = namespace(text=bos_token, spoken=0) %}
{%- set offer %}
    {%- for tool in tools or [] %}
        {{- '[AVAILABLE_TOOLS] [' if loop.first else ', ' }}{
        {%- for key, value in tool.function.items() if key != 'return' %}
            {{- '"' + key + '": ' + value | tojson + ('' if loop.last else ', ') }}
        {%- endfor %}}
        {{- '][/AVAILABLE_TOOLS]' if loop.last }}
    {%- endfor %}
{%- endset %}
{%- for turn in messages if turn.role != 'system' %}
    {%- if turn.role == 'tool' %}
        {%- set chat.text = chat.text ~ '[TOOL_RESULTS] ' ~ turn.content ~ '[/TOOL_RESULTS]' %}
        {%- continue %}
    {%- elif turn.tool_calls | default(none) is not none %}
        {%- set uses = turn.tool_calls | map(attribute='function') | list | tojson %}
        {%- set chat.text = chat.text + '[TOOL_CALLS] [' + uses[1:-1] + ']' + eos_token %}
        {%- continue %}
    {%- elif (turn.role == 'user') != (chat.spoken % 2 == 0) %}
        {{- raise_exception('Turn ' ~ loop.index ~ ' is out of order.') }}
    {%- elif turn.role == 'user' %}
        {%- set is_latest = turn == questions | last %}
        {%- set chat.text = chat.text + (offer if is_latest else '') + '[INST] '
                + (rules + '\n\n' if is_latest and rules else '') + turn.content + '[/INST]' %}
    {%- else %}
        {%- set chat.text = chat.text + ' ' + turn.content | trim + eos_token %}
    {%- endif %}
    {%- set chat.spoken = chat.spoken + 1 %}
{%- endfor %}
{{- chat.text }}
"""

TEMPLATES = {
    "smollm2": SMOLLM2,
    "llama3": LLAMA3,
    "qwen3": QWEN3,
    "gemma": GEMMA,
    "mistral": MISTRAL,
}


class Raised(Exception):
    """By a template's raise_exception."""


class GenerationTag(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        inside = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(inside)


def raise_exception(message):
    raise Raised(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    layout = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    extensions=["jinja2.ext.loopcontrols", GenerationTag], lstrip_blocks=True, trim_blocks=True
)
ENVIRONMENT.filters.update(tojson=tojson)
ENVIRONMENT.globals.update(
    raise_exception=raise_exception, strftime_now=lambda form: datetime.now().strftime(form)
)
compiled = functools.lru_cache(ENVIRONMENT.from_string)


def render_with_jinja(source, /, **variables):
    return compiled(source).render(variables)
