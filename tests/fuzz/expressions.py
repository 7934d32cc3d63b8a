"""Random ClassAd expressions: mostly of the types that each function takes, and sometimes of any."""

from typing import NamedTuple

ATTRIBUTES = {
    "I": "7",
    "R": "2.5",
    "S": '"a,b c"',
    "L": "{1, 2, 3}",
    "Ad": "[I = 1; J = I + 1]",
    "E": "I * R",
}

_LITERALS = {
    "n": """0 1 2 3 (-1) (-7) 10 64 1000 2147483648 9223372036854775807
        0.0 0.5 (-2.5) 1e10 1e308 I R E true false""".split(),
    "s": [
        *(f'"{text}"' for text in ("", " ", "a", "A", "abc", "a,b, c", "1", "-2.5", "1,2,3", "1.10", "1.9")),
        *(f'"{text}"' for text in ("true", "x@y", "a b 'c d'", "A=1;B=2", "é", r"a\"b", r"a\\b", "12abc")),
        "S",
    ],
    "l": ["{}", "{1, 2.5}", '{"a", "B"}', "{1, undefined}", '{1, "a"}', "{{1}, {}}", "L"],
    "p": [f'"{text}"' for text in ("a", "^A", "(a)(.)", "[0-9]+", "b*", "c$", "(", "a|,", r"\\w+")],
    "o": ['""', '"i"', '"g"', '"f"'],
    "c": [f'"{operator}"' for operator in ("<", "==", "!=", ">=", "is", "isnt")],
    "x": ["undefined", "error", "Missing", "Ad", "Ad.J", "[]", "absTime(86400, 0)"],
}
_BINARY = "+ - * / % < <= > >= == != =?= =!= && || & | ^ << >> >>> ?:".split()
# The kinds of the arguments, by the letters above; `a` is any.
_SIGNATURES = {
    "n": """isUndefined:a isError:a isString:a isInteger:a isReal:a isBoolean:a isList:a isClassAd:a int:a
        real:a bool:a floor:a ceiling:a round:a pow:nn quantize:nn quantize:nl size:a member:al
        identicalMember:al sum:l avg:l min:l max:l anyCompare:cla allCompare:cla strcmp:ss stricmp:ss
        versioncmp:ss versionGE:ss version_in_range:sss stringListSize:s stringListSize:ss stringListSum:s
        stringListAvg:s stringListMin:s stringListMax:s stringListMember:ss stringListIMember:sss
        stringListSubsetMatch:ss stringListsIntersect:ss regexp:ps regexp:pso regexpMember:pl
        stringList_regexpMember:ps ifThenElse:nnn""",
    "s": """string:a strcat:aa strcat:sns join:sl join:ssa join:l substr:sn substr:snn toUpper:s toLower:s
        regexps:pss replace:pss replaceAll:pss interval:n listToArgs:l envV1ToV2:s ifThenElse:ass""",
    "l": "split:s split:ss splitUserName:s splitSlotName:s argsToList:s",
}
_WRONG_TYPE_SHARE = 0.12


class Term(NamedTuple):
    """`form` is a literal's text, or has a `{}` for each operand."""

    form: str
    operands: tuple["Term", ...] = ()


def text_of(term):
    return term.form.format(*map(text_of, term.operands)) if term.operands else term.form


def _calls(signatures):
    for signature in signatures.split():
        name, kinds = signature.split(":")
        yield f"{name}({', '.join(['{}'] * len(kinds))})", kinds


class Generator:
    def __init__(self, chance):
        self._chance = chance
        self._forms = {kind: list(_calls(signatures)) for kind, signatures in _SIGNATURES.items()}
        self._forms["n"] += [
            (f"({{}} {operator} {{}})", kinds) for operator in _BINARY for kinds in ("nn", "aa")
        ]
        self._forms["n"] += [(f"({operator}{{}})", "n") for operator in "-+!~"]
        self._forms["n"] += [("({} ? {} : {})", "nnn"), ("({})[{}]", "ln")]
        self._forms["l"] += [("{{{}, {}}}", "aa")]

    def term(self, kind="a", depth=3):
        chance = self._chance
        if kind == "a" or chance.random() < _WRONG_TYPE_SHARE:
            kind = chance.choice("nnnsslx")
        if kind not in self._forms or chance.random() > depth / 3:
            return Term(chance.choice(_LITERALS[kind]))
        if kind == "n" and chance.random() < 0.1:
            return self._without_brackets()
        form, kinds = chance.choice(self._forms[kind])
        return Term(form, tuple(self.term(each, depth - 1) for each in kinds))

    def _without_brackets(self):
        """Leave out parentheses, to test the precedence of operators."""
        words = [self._chance.choice("123")]
        for _ in range(3):
            words += [self._chance.choice(_BINARY), self._chance.choice(["1", "2", "-3", "!0", "undefined"])]
        return Term(f"({' '.join(words)})")
