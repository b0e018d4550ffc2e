"""Writes the CHECK lines that match a compiler's output."""

import re

from reducer.ir.syntax import STRING

# This matches strings, names, and the brackets that FileCheck would take for its own.
_TOKEN = re.compile(
    rf'"[^"]*input\.mlir":\d+:\d+|{STRING}|[%^][\w$.-]+|#[A-Za-z_][\w$]*+(?![.<])'
    r"|\[(?=[\[%^#])|\{(?=[{\"]|\[\[)",
    re.ASCII,
)
_SYMBOL_LINE = re.compile(r"(\w[\w. ]*? @[\w$.]+(?:\(|(?= )))(.*\{)", re.ASCII)
_DEFINITION = re.compile(r"(:\d+)?(, %[\w$.-]+)* = |: ")
# In a string, these would be directives to lit or FileCheck, or brackets of theirs.
_ACTIVE = re.compile(r"\[(?=\[)|\{(?=\{)|(?<=[A-Z]):|(?<=END)\.|(?<=expected)-|(?<=// )-")
_NAME = "[-a-zA-Z0-9_$.]+"


class CheckWriter:
    """Writes the CHECK lines for each chunk of one test.

    Give it the chunks in order, since FileCheck reads their outputs as one text.
    """

    def __init__(self, prefix: str = "CHECK") -> None:
        self.prefix = prefix
        self._since_label = ""
        self._captures: dict[str, str] = {}

    def generate_check_lines(self, output: str) -> str:
        body, _, footer = output.partition("\n{-#")
        lines, checks = body.strip().splitlines(), []
        # The implicit module gets no check: it says nothing, and some tools do not print it.
        skipped = ("module {", "}") if "module {" in lines else ()
        self._captures = {}
        for line in lines:
            stripped = re.sub(r" +// (pred|\d+ preds|no predecessors).*", "", line).strip()
            if stripped and line not in skipped and not stripped.startswith("//"):
                checks += [
                    f"// {self.prefix}{kind}: {text}"
                    for kind, text in self._build_checks_for_line(stripped)
                ]
            else:
                self._since_label += f"{line}\n"
        self._since_label += footer
        return "\n".join(checks)

    def _build_checks_for_line(self, line: str) -> list[tuple[str, str]]:
        symbol = _SYMBOL_LINE.fullmatch(line)
        # FileCheck places the labels first, each at its first match.
        if symbol and symbol[1] not in self._since_label:
            self._since_label = f"{symbol[2]}\n"
            # With --enable-var-scope, a label clears all variables but those that start with $.
            self._captures = {k: v for k, v in self._captures.items() if v[0] == "$"}
            return [
                ("-LABEL", symbol[1]),
                *(("-SAME", p) for p in self._convert_line_to_check_patterns(symbol[2])),
            ]
        self._since_label += f"{line}\n"
        return [
            ("-SAME" if index else "", part)
            for index, part in enumerate(self._convert_line_to_check_patterns(line))
        ]

    def _convert_line_to_check_patterns(self, line: str) -> list[str]:
        """Replaces the line's names with FileCheck variables, and splits it into several checks.

        It is split where it uses a variable that it has defined. Within one check such a use is a
        back-reference, of which there can be only nine.
        """
        parts, defined, position = [""], set[str](), 0
        for token in _TOKEN.finditer(line):
            text, captures = token.group(), self._captures
            parts[-1] += line[position : token.start()]
            position = token.end()
            if text[0] == '"':
                is_location = text[-1] != '"'  # The lit test has another name and other lines.
                parts[-1] += (
                    '{{"[^"]*":[0-9]+:[0-9]+}}'
                    if is_location
                    else _ACTIVE.sub(_escape_character, text)
                )
            elif text in "[{":
                parts[-1] += _escape_character(token)
            else:
                if text in defined:
                    parts.append("")
                    defined.clear()
                # Each definition captures anew, since regions reuse names.
                if text in captures and not (text[0] == "%" and _DEFINITION.match(line, position)):
                    parts[-1] += f"{text[0]}[[{captures[text]}]]"
                else:
                    defined.add(text)
                    parts[-1] += f"{text[0]}[[{self._get_or_create_capture_name(text)}:{_NAME}]]"
        parts[-1] += line[position:]
        return [part.strip() for part in parts]

    def _get_or_create_capture_name(self, text: str) -> str:
        name = re.sub(r"\W", "_", text[1:]).upper()
        if not name[0].isalpha():
            name = f"V{name}"
        if text[0] == "#":  # An alias must outlive the next CHECK-LABEL.
            name = f"${name}"
        while text not in self._captures and name in self._captures.values():
            name += "_"
        return self._captures.setdefault(text, name)


def _escape_character(character: re.Match[str]) -> str:
    return f"{{{{[{character.group()}]}}}}"
