"""Turns an expression's text into a tree, or says what is wrong with it and where."""

from __future__ import annotations

from pybatchd.common.classad.lexer import Token, tokenize
from pybatchd.common.classad.limits import MAX_NESTING, MAX_TREE_DEPTH, TextCache
from pybatchd.common.classad.literals import YES_AND_NO
from pybatchd.common.classad.tree import (
    Call,
    Chain,
    Conditional,
    ListOf,
    Literal,
    Name,
    Node,
    Parenthesized,
    Record,
    Select,
    Subscript,
    Unary,
    depth_of,
)
from pybatchd.common.classad.values import ERROR, MAX_INTEGER, MIN_INTEGER, UNDEFINED, ParseError, Special

_LOOSEST_FIRST = ["||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %"]
_PRECEDENCE = {operator: level for level, group in enumerate(_LOOSEST_FIRST) for operator in group.split()}
_CONSTANTS: dict[str, Special | bool] = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_MISTAKEN_OPERATORS = {"===": "==", "=>": ">=", "=<": "<=", "=!": "!=", "<>": "!="}
_MISTAKEN_WORDS = {"and": "&&", "or": "||", "not": "!"}


def parse_tree(text: str, line_form: bool = False) -> Node:
    parser = _Parser(text, line_form)
    tree = parser.expression()
    if parser.token.kind != "end":
        raise parser.unexpected("an operator")
    if len(parser.tokens) > MAX_TREE_DEPTH and depth_of(tree) > MAX_TREE_DEPTH:
        raise ParseError(f"brackets and operators are nested more than {MAX_TREE_DEPTH} deep", 0)
    return tree


_TREES = TextCache(parse_tree)


def tree_of(text: str) -> Node:
    """Like `parse_tree`, with a cache."""
    return _TREES[text]


def literal_in(text: str) -> bool | int | float | str | None:
    """Return the value of a text that is one plain literal, and None for any other text."""
    try:
        tree = tree_of(text)
    except ParseError:
        return None
    return tree.value if isinstance(tree, Literal) and not isinstance(tree.value, Special) else None


class _OpenChain:
    """A sequence of operators of one precedence whose last operand is not parsed yet."""

    def __init__(self, level: int) -> None:
        self.level = level
        self.operators: list[str] = []
        self.operands: list[Node] = []

    def close(self, last: Node) -> Chain:
        return Chain(self.operators, [*self.operands, last])


class _Parser:
    def __init__(self, text: str, line_form: bool) -> None:
        self.text = text
        self.line_form = line_form
        self.tokens = tokenize(text, line_form)
        self.position = 0
        self.token = self.tokens[0]
        self.nesting = 0

    def advance(self) -> Token:
        token = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return token

    def accept(self, kind: str) -> bool:
        if self.token.kind != kind:
            return False
        self.advance()
        return True

    def expect(self, kind: str, wanted: str) -> Token:
        if self.token.kind != kind:
            raise self.unexpected(wanted)
        return self.advance()

    def close(self, opener: Token) -> None:
        closer = _CLOSERS[opener.kind]
        if self.token.kind == "end":
            raise ParseError(f"this {opener.kind} has no closing {closer}", opener.offset)
        self.expect(closer, f"an operator or {closer}")

    def nest(self) -> None:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise ParseError(f"the expression is nested more than {MAX_NESTING} deep", self.token.offset)

    def expression(self) -> Node:
        branches: list[tuple[Node, Node | None]] = []
        node = self.operations()
        while self.accept("?"):
            self.nest()
            result = None if self.token.kind == ":" else self.expression()
            self.nesting -= 1
            self.expect(":", "the : that goes with ?")
            branches.append((node, result))
            node = self.operations()
        return Conditional(branches, node) if branches else node

    def operations(self) -> Node:
        chains: list[_OpenChain] = []
        while True:
            node = self.operand()
            level = _PRECEDENCE.get(self.token.kind, -1)
            while chains and chains[-1].level > level:
                node = chains.pop().close(node)
            if level < 0:
                return node
            if not chains or chains[-1].level < level:
                chains.append(_OpenChain(level))
            chains[-1].operands.append(node)
            chains[-1].operators.append(self.advance().kind)

    def operand(self) -> Node:
        """Parse any unary operators, and the operand that they apply to."""
        nesting = self.nesting
        prefixes = []
        while self.token.kind in ("-", "+", "!", "~") and not self.at_negative_number():
            self.nest()
            prefixes.append(self.advance().kind)
        choices = [self.suffixed(self.primary())]
        while self.accept("?:"):
            choices.append(self.suffixed(self.primary()))
        node = Chain(["?:"] * (len(choices) - 1), choices) if len(choices) > 1 else choices[0]
        for operator in reversed(prefixes):
            node = Unary(operator, node)
        self.nesting = nesting
        return node

    def at_negative_number(self) -> bool:
        if self.token.kind != "-":
            return False
        following = self.tokens[self.position + 1]
        return following.kind in ("integer", "real") and following.offset == self.token.offset + 1

    def suffixed(self, node: Node) -> Node:
        nesting = self.nesting
        while self.token.kind in (".", "["):
            self.nest()
            opener = self.advance()
            if opener.kind == ".":
                node = Select(node, self.expect("name", "an attribute name").text)
            else:
                node = Subscript(node, self.expression())
                self.close(opener)
        self.nesting = nesting
        return node

    def primary(self) -> Node:
        may_be_truth = self.line_form and not self.text.startswith("'", self.token.offset)
        name = self.advance().text if self.token.kind == "name" else None
        if name is not None and self.token.kind != "(":
            truth = YES_AND_NO.get(name.lower()) if may_be_truth else None
            return Name(name) if truth is None else Literal(truth)
        if self.token.kind not in _CLOSERS:
            return self.atom()
        self.nest()
        opener = self.advance()
        node: Node
        if name is not None:
            node = Call(name, self.listed(")", (",", ";")))
        elif opener.kind == "(":
            node = Parenthesized(self.expression())
        else:
            node = ListOf(self.listed("}", (",",))) if opener.kind == "{" else self.record()
        self.close(opener)
        self.nesting -= 1
        if isinstance(node, Call) and node.name.lower() in ("abstime", "reltime"):
            _check_time(node, opener)
        return node

    def atom(self) -> Node:
        if self.token.kind == "string":
            parts = []
            while self.token.kind == "string":
                parts.append(self.advance().text)
            return Literal("".join(parts))
        if self.token.kind == "constant":
            return Literal(_CONSTANTS[self.advance().text.lower()])
        if self.accept("."):
            return Name(self.expect("name", "an attribute name").text, outermost=True)
        sign = self.advance().text if self.at_negative_number() else ""
        if self.token.kind == "real":
            return Literal(float(sign + self.advance().text))
        return Literal(_integer(sign, self.expect("integer", "a value")))

    def listed(self, closer: str, separators: tuple[str, ...]) -> list[Node]:
        if self.token.kind in (closer, "end"):
            return []
        nodes = [self.expression()]
        while self.token.kind in separators:
            self.advance()
            nodes.append(self.expression())
        return nodes

    def record(self) -> Record:
        fields: dict[str, tuple[str, Node]] = {}
        while self.token.kind not in ("]", "end"):
            if self.accept(";"):
                continue
            name = self.expect("name", "an attribute name").text
            self.expect("=", "= after the attribute's name")
            fields[name.lower()] = name, self.expression()
            if not self.accept(";"):
                break
        return Record(list(fields.values()))

    def unexpected(self, wanted: str) -> ParseError:
        token = self.token
        if len(self.tokens) == 1:
            return ParseError("the expression is empty", 0)
        found = {"end": "the end of the expression", "string": "a string"}.get(
            token.kind, repr(token.text[:40])
        )
        return ParseError(self.likely_mistake() or f"expected {wanted}, but found {found}", token.offset)

    def likely_mistake(self) -> str | None:
        previous = self.tokens[self.position - 1]
        for token in (previous, self.token):
            if token.kind == "name" and (operator := _MISTAKEN_WORDS.get(token.text.lower())):
                return f"{token.text} is not an operator; use {operator}"
            for mistaken, operator in _MISTAKEN_OPERATORS.items():
                if self.text.startswith(mistaken, token.offset) and token.kind != "=!=":
                    return f"{mistaken} is not an operator; use {operator}"
        if self.token.kind == "=":
            return "= does not compare; use =="
        if previous.kind == "?:" and self.token.kind in ("-", "+", "!", "~"):
            return f"?: binds tighter than {self.token.kind}; put what follows ?: in brackets"
        return None


def _integer(sign: str, token: Token) -> int:
    if len(token.text) > 1 and token.text.startswith("0"):
        raise ParseError("an integer cannot start with 0; drop the zero, or quote a string", token.offset)
    if len(token.text) > len(str(MAX_INTEGER)) or not MIN_INTEGER <= int(sign + token.text) <= MAX_INTEGER:
        raise ParseError("this integer does not fit in 64 bits; add .0 to make it a real", token.offset)
    return int(sign + token.text)


def _check_time(call: Call, opener: Token) -> None:
    from pybatchd.common.classad.times import parse_abs_time, parse_rel_time

    absolute = call.name.lower() == "abstime"
    match call.arguments:
        case [Literal(str(text))] if (parse_abs_time if absolute else parse_rel_time)(text) is None:
            example = "2031-04-05T06:07:08Z" if absolute else "1+02:03:04"
            raise ParseError(f'{call.name} needs a time such as "{example}"', opener.offset + 1)
