"""The settings of the serial link to the LED board."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from fpmscope.rig.base import RigBaseModel

TEMPLATE_FIELDS = {
    "led": ("row", "column", "index", "r", "g", "b", "colour", "brightness", "sequence"),
    "off": ("sequence",),
    "start": ("sequence",),
    "trigger": ("sequence",),
    "reply": ("sequence",),
    "banner": (),
    "shutoff": (),
}
"""The placeholders that each template may use."""

PLACEHOLDER = re.compile(r"\{\s*(\w+)\s*(?:\+\s*(\d{1,5})\s*)?(?::([^{}\"':,\s]+))?\}")
"""{name}, {name+1} or {name:03d}. Other braces, such as those of JSON, are plain text."""

PLACEHOLDER_CANDIDATE = re.compile(r"\{\s*\w[^{}\"',]*\}")
TEXT_FORMAT = re.compile(r"(0?[1-9])?[dxX]?")
BYTE_FORMATS = ("u8", "u16be", "u16le")
URL_SCHEMES = ("socket", "emulated")  # pyserial has more, one of which writes files


class CommandTemplates(RigBaseModel):
    """The commands of a board that has a protocol of its own."""

    encoding: Literal["text", "hex"] = "text"
    led: str = Field(min_length=1, max_length=1000)  # lights one LED
    off: str = Field(min_length=1, max_length=1000)  # turns all LEDs off
    start: str = Field("", max_length=1000)  # sent after opening and after a restart
    trigger: str = Field("", max_length=1000)  # pulses the camera's trigger line
    reply: str = Field("", max_length=1000)  # a substring of each reply; empty if there is none
    banner: str = Field("", max_length=1000)  # sent by the board after a restart
    shutoff: str = Field("", max_length=1000)  # sent by the board on a thermal shut-off
    line_end: str = Field("\n", max_length=4)  # follows each text command
    led_replaces: bool = False  # `led` may clear the other LEDs, which rules out patterns

    @model_validator(mode="after")
    def _check_commands(self) -> Self:
        for key, names in TEMPLATE_FIELDS.items():
            _check_template(key, getattr(self, key), names, self.encoding == "hex")
        if "\\" in self.line_end:
            raise ValueError('put `line_end` in double quotes, such as "\\r\\n"')
        placeholders = {match[1] for match in PLACEHOLDER.finditer(self.led)}
        if "index" not in placeholders and not {"row", "column"} <= placeholders:
            raise ValueError("`led` must address an LED: use {index}, or {row} and {column}")
        return self


def _check_template(key: str, template: str, names: tuple[str, ...], is_hex: bool) -> None:
    if template.isspace():
        raise ValueError(f"`{key}` contains only whitespace")
    for candidate in PLACEHOLDER_CANDIDATE.findall(template):
        match = PLACEHOLDER.fullmatch(candidate)
        if not match or match[1] not in names:
            allowed = ", ".join(names) or "none"
            raise ValueError(f"`{key}` cannot use {candidate}; its placeholders are: {allowed}")
        name, offset, spec = match.groups("")
        if name == "colour" and (is_hex or offset or spec):
            raise ValueError(f"`{key}`: {{colour}} is a word; for numbers use {{r}}, {{g}}, {{b}}")
        if is_hex and spec not in ("", *BYTE_FORMATS):
            raise ValueError(f"`{key}`: the format in {match[0]} must be one of {BYTE_FORMATS}")
        if not is_hex and not TEXT_FORMAT.fullmatch(spec):
            raise ValueError(f"`{key}`: the format in {match[0]} must look like 03d or 02X")
    if is_hex and not re.fullmatch(r"\s*([0-9a-fA-F]{2}\s*)*", PLACEHOLDER.sub(" ", template)):
        raise ValueError(f'`{key}` must be pairs of hex digits, such as "AA {{row}} {{column}} 55"')


class LinkSettings(RigBaseModel):
    port: str = ""  # such as "COM3"; the only USB serial port when empty
    baud: int = Field(115200, ge=300, le=12_000_000)
    dialect: Literal["illuminate", "templates"] = "illuminate"
    templates: CommandTemplates | None = None

    startup_s: float = Field(4.0, ge=0, le=60)  # opening the port restarts an Arduino
    reply_timeout_s: float = Field(1.0, gt=0, le=60)
    settle_ms: float = Field(3.0, ge=0, le=10_000)  # after a change; a WS2812's period is 2.5 ms

    channel_ma: float = Field(20.0, gt=0)  # one colour of one LED at full brightness
    current_limit_ma: float = Field(1000.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _infer_dialect(cls, data: object) -> object:
        if isinstance(data, dict) and data.get("templates") is not None:
            return {"dialect": "templates", **data}
        if isinstance(data, dict) and data.get("dialect") == "templates":
            raise ValueError('the dialect "templates" needs a [link.templates] table')
        return data

    @field_validator("port")
    @classmethod
    def _check_port(cls, port: str) -> str:
        scheme, is_url, _ = port.strip().partition("://")
        if is_url and scheme.lower() not in URL_SCHEMES:
            raise ValueError("must be a serial port such as COM3, or socket://HOST:PORT")
        return port.strip()
