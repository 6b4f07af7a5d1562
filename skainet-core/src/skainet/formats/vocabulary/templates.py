"""Finds a folder's chat templates, in each of the places where transformers has kept them."""

from pathlib import Path

from skainet.formats.files import damaged, read_text
from skainet.formats.vocabulary.definitions import read_optional
from skainet.formats.vocabulary.description import (
    Json,
)


def read_templates(folder: Path) -> dict[str, str]:
    """A folder's chat templates, by name."""
    try:
        return templates_in(folder, read_optional(folder / "tokenizer_config.json"))
    except (LookupError, TypeError):
        raise damaged(folder, "its chat_template is neither text nor a list of templates") from None


def templates_in(folder: Path, tokenizer_config: Json) -> dict[str, str]:
    """The templates by name. Those in files of their own win over the config's."""
    inline = tokenizer_config.get("chat_template")
    inline = inline or read_optional(folder / "chat_template.json").get("chat_template") or []
    if isinstance(inline, str):
        inline = [{"name": "default", "template": inline}]
    templates = {entry["name"]: str(entry["template"]) for entry in inline}
    files = {path.stem: path for path in folder.glob("additional_chat_templates/[!.]*.jinja")}
    files["default"] = folder / "chat_template.jinja"
    for name, path in files.items():
        if path.exists():
            templates[name] = read_text(path)
    return templates
