"""Settings that a plugin passes on to something else, typed as `name=value, name=value`."""

import ast
import re
from typing import Any


def parse_settings(text: str, name_pattern: str = r"[\w-]+") -> dict[str, Any]:
    """Values are Python literals, such as `5`, `None` or `(64, 32)`, or else text. Nothing is evaluated."""
    settings: dict[str, Any] = {}
    for part in filter(None, re.split(rf"\s*,\s*(?={name_pattern}\s*=|$)", text.strip())):
        match = re.fullmatch(rf"({name_pattern})\s*=\s*(.+)", part)
        if not match:
            raise ValueError(f"cannot read {part!r} as name=value")
        name = match[1].replace("-", "_")
        if name in settings:
            raise ValueError(f"{match[1]} is set twice")
        try:
            settings[name] = ast.literal_eval(match[2].capitalize() if match[2] in ("true", "false") else match[2])
        except (ValueError, SyntaxError, TypeError):
            settings[name] = match[2]
    return settings
