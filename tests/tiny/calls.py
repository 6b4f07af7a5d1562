"""One call of the function `f`, as each format writes it."""

import json

TYPES = {"city": {"type": "string"}, "days": {"type": "integer"}, "zip": {"type": "string"}}
SCHEMAS = {"f": {"properties": TYPES}}
ARGUMENTS = {"city": 'Oslo "</tool_call>"', "days": 2, "zip": "0150", "more": [True, {"a": None}]}
JSON = json.dumps(ARGUMENTS)
CALLS = {
    "Hermes": f'<tool_call>\n{{"name": "f", "arguments": {JSON}}}\n</tool_call>',
    "Llama": f'<|python_tag|>{{"name": "f", "parameters": {JSON}}}',
    "Mistral": f'[TOOL_CALLS][{{"name": "f", "arguments": {JSON}, "id": "abcdefghi"}}]',
    "JsonList": f'<|tool_call|>[{{"name": "f", "arguments": {JSON}}}]',
    "MistralArgs": f"[TOOL_CALLS]f[ARGS]{JSON}",
    "Harmony": f"to=functions.f<|channel|>commentary json<|message|>{JSON}<|call|>",
    "Xml": '<tool_call>\n<function=f>\n<parameter=city>\nOslo "</tool_call>"\n</parameter>\n'
    "<parameter=days>\n2\n</parameter>\n<parameter=zip>\n0150\n</parameter>\n"
    '<parameter=more>\n[true, {"a": null}]\n</parameter>\n</function>\n</tool_call>',
    "Gemma": '<|tool_call>call:f{city:<|"|>Oslo "</tool_call>"<|"|>,days:2,zip:<|"|>0150<|"|>,'
    "more:[true,{a:None}]}<tool_call|>",
    "Pythonic": """<|tool_call_start|>[f(city='Oslo "</tool_call>"', days=2, zip="0150", """
    """more=[True, {'a': None}])]<|tool_call_end|>""",
}
