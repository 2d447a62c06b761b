"""Parses the pseudocode of AMD's ISA manuals into tuples, each led by the name of its kind."""

import functools
import re

_TOKEN = re.compile(
    r"""\d+'(?:BF|[BUIF])\b                                 # a type, such as 32'F
      | (?:\d+')?(?:0x[0-9a-f]+|\d+(?:\.\d+)?)[ULF]*        # a number, such as 16'0U
      | [A-Za-z_]\w*(?:\.[A-Z]\w*)*                         # a name, such as WAVE_MODE.IEEE
      | \.[a-z]+\d+                                         # a field, such as .u32
      | \*\* | << | >> | <> | && | \|\| | \+: | [-+<>=!]= | \S""",
    re.VERBOSE,
)
_LEVELS = ["||", "&&", "|", "^", "&", "== != <>", "< <= > >=", "<< >>", "+ -", "* / %", "**"]
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_BLOCK_ENDS = {"elsif", "else", "endif", "endfor", ")", None}


@functools.cache
def parse(text):
    parser = _Parser(_TOKEN.findall(re.sub("//.*", "", text)))
    block = parser.block()
    parser.expect(None)
    return block


def _type(token):
    """From 32'F to f32."""
    width, kind = token.split("'")
    return kind.lower() + width


def _number(token):
    width, digits, suffix = re.fullmatch(r"(?:(\d+)')?(.*?)([ULF]*)", token).groups()
    if "." in digits:
        return "number", float(digits), f"f{width or (32 if suffix else 64)}"
    kind = "u" if "U" in suffix or "x" in digits else "i"
    return "number", int(digits, 0), f"{kind}{width or (64 if 'LL' in suffix else 32)}"


class _Parser:
    def __init__(self, tokens):
        self._tokens = [None, *reversed(tokens)]

    @property
    def next(self):
        return self._tokens[-1]

    def take(self):
        return self._tokens.pop()

    def accept(self, token):
        return self.next == token and (self.take(), True)[1]

    def expect(self, token):
        if not self.accept(token):
            raise SyntaxError(f"expected {token}, not {self.next}")

    def before(self, closing, parse_part):
        part = parse_part()
        self.expect(closing)
        return part

    def items(self, closing):
        items = []
        while not self.accept(closing):
            items.append(self.expression())
            self.accept(",")
        return items

    def block(self):
        statements = []
        while self.next not in _BLOCK_ENDS:
            if not self.accept(";"):
                statements.append(self.statement())
        return statements

    def statement(self):
        if self.accept("if"):
            return self.before("endif", self.branches)
        if self.accept("for"):
            name = self.before("in", self.take)
            first, last = self.before(":", self.expression), self.before("do", self.expression)
            return "for", name, first, last, self.before("endfor", self.block)
        if self.accept("declare"):
            name, element = self.before(":", self.take), _type(self.take())
            length = int(self.before("]", self.take)) if self.accept("[") else None
            return "declare", name, element, length
        if self.accept("break"):
            return ("break",)
        if self.accept("return"):
            return "return", self.expression()
        chain = [self.expression()]
        if self.next in ("+=", "-="):
            return "assign", chain, ("binary", self.take()[0], chain[0], self.expression())
        while self.accept("="):
            if self.accept("lambda"):
                self.expect("(")
                parameters = [name for _, name in self.items(")")]
                self.expect("(")
                return "define", chain[0][1], parameters, self.before(")", self.block)
            chain.append(self.expression())
        # An expression by itself is the result of a lambda.
        return ("assign", chain[:-1], chain[-1]) if chain[1:] else ("return", chain[0])

    def branches(self):
        condition, then = self.before("then", self.expression), self.block()
        if self.accept("elsif"):
            return "if", condition, then, [self.branches()]
        return "if", condition, then, self.block() if self.accept("else") else []

    def expression(self):
        condition = self.binary(0)
        if not self.accept("?"):
            return condition
        return "choice", condition, self.before(":", self.expression), self.expression()

    def binary(self, lowest):
        left = self.unary()
        while _PRECEDENCE.get(self.next, -1) >= lowest:
            symbol = self.take()
            left = "binary", symbol, left, self.binary(_PRECEDENCE[symbol] + 1)
        return left

    def unary(self):
        if self.next in ("-", "+", "~", "!"):
            return "unary", self.take(), self.unary()
        node = self.primary()
        while self.next and self.next[0] in ".[":
            node = self.subscript(node) if self.accept("[") else ("field", node, self.take()[1:])
        return node

    def subscript(self, base):
        if base[0] == "field":  # The manuals index past a field's end: D0.u32[63 : 32].
            base = base[1]
        first = self.expression()
        if self.accept(":"):
            return "slice", base, first, self.before("]", self.expression)
        if self.accept("+:"):
            end = "binary", "+", first, self.before("]", self.expression)
            return "slice", base, ("binary", "-", end, _number("1")), first
        self.expect("]")
        return "index", base, first

    def primary(self):
        token = self.take()
        if token == "(":
            return self.before(")", self.expression)
        if token == "{":
            return "join", self.items("}")
        if re.fullmatch(r"\d+'[A-Z]+", token):
            self.expect("(")
            return "cast", self.before(")", self.expression), _type(token)
        if token[0].isdigit():
            return _number(token)
        if not token[0].isalpha():
            raise SyntaxError(f"unexpected {token}")
        return ("call", token, self.items(")")) if self.accept("(") else ("name", token)
