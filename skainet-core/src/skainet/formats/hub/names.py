"""Reads the ways in which people name a model on the hub.

    owner/repo[@REVISION][:VARIANT]      owner/repo[@REVISION]/FILE.gguf

Each may follow hf.co/ or hf://. The address of a repository's page or of its files will do too.
"""

import re
from urllib.parse import parse_qs, unquote

from skainet.formats.hub.cache import MAIN
from skainet.formats.hub.selection import Request

_LONGEST_NAME = 2048
_HOST = r"hf://|(https?://)?(www\.)?(hf|huggingface)\.co/"
_REPO = r"(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
_PART = r"\w[\w.+-]{0,199}"
_REVISION = rf"(?P<revision>{_PART}(/{_PART})*?)"
_PULL_REQUEST = rf"refs/{_PART}/{_PART}"
_FILE = r"(?P<file>[^:]+\.(?i:gguf))"
_FORMS = (
    rf"{_REPO}/(blob|resolve|tree)/(?P<revision>{_PULL_REQUEST}|{_PART}(%2[fF]{_PART})*)"
    rf"(/{_FILE}|/[^/]+\.(json|safetensors|md)|/(?P<variant>.+))?",
    rf"{_REPO}:(?P<variant>[^@]+)@{_REVISION}",
    rf"{_REPO}@(?P<revision>{_PULL_REQUEST})/{_FILE}",
    rf"{_REPO}(@{_REVISION})?(/{_FILE}|:(?P<variant>.+))?",
)


def parse_name(name: str, *, weights: bool = True) -> Request | None:
    """What a name asks for, or None if it is no name on the hub."""
    if len(name) > _LONGEST_NAME:
        return None
    query = ""
    if address := _without_host(name):
        name, _, query = address.partition("#")[0].partition("?")
        name = name.rstrip("/")
    match = next(filter(None, (re.fullmatch(form, name, re.ASCII) for form in _FORMS)), None)
    if not match:
        return None
    parts = {key: unquote(value) for key, value in match.groupdict().items() if value}
    variant, revision = parts.get("variant"), parts.get("revision")
    return Request(
        parts["repo"],
        None if variant == "latest" else variant,  # Ollama's word for the default
        weights,
        None if revision == MAIN else revision,
        parts.get("file") or next(iter(parse_qs(query).get("show_file_info", ())), None),
    )


def _without_host(name: str) -> str | None:
    """What follows the hub's address, or that of the mirror in HF_ENDPOINT, if a name has one."""
    from huggingface_hub import constants

    host = re.match(f"{_HOST}|{re.escape(constants.ENDPOINT)}/", name, re.I)
    return name[host.end() :] if host else None
