"""Kubernetes label selectors."""

import re
from collections.abc import Mapping
from typing import Self

from pydantic import Field, ValidationError, model_validator

from offramp.model.base import LenientEnum, UserInput, first_error
from offramp.model.errors import BadInput

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_TERM = re.compile(
    r"(?P<not>!?)\s*(?P<key>[\w./-]+)"
    r"(?:(?P<op>\s*(?:==|!=|=)|\s+(?:in|notin)(?=\s*\())(?P<values>\s*\([^()]*\)|[^(),]*))?"
)


class Operator(LenientEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"


class Requirement(UserInput):
    key: str
    operator: Operator
    values: list[str] = Field(default_factory=list)

    def holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in (Operator.IN, Operator.NOT_IN):
            return (labels.get(self.key) in self.values) == (self.operator is Operator.IN)
        return (self.key in labels) == (self.operator is Operator.EXISTS)

    def __str__(self) -> str:
        if self.operator in (Operator.IN, Operator.NOT_IN):
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        return self.key if self.operator is Operator.EXISTS else f"!{self.key}"


class Selector(UserInput):
    """An empty selector matches everything."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[Requirement] = Field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        if not self.match_labels.items() <= labels.items():
            return False
        return all(requirement.holds(labels) for requirement in self.match_expressions)

    def labels(self) -> dict[str, str]:
        """Returns labels that make a new Node match this selector."""
        wanted = {}
        for each in self.match_expressions:
            if each.operator in (Operator.IN, Operator.EXISTS):
                terms = [term for term in self.match_expressions if term.key == each.key]
                values = [*(value for term in terms for value in term.values), "", "true"]
                fitting = (v for v in values if all(term.holds({each.key: v}) for term in terms))
                wanted[each.key] = next(fitting, "")
        return wanted | self.match_labels

    def __str__(self) -> str:
        pairs = [f"{key}={value}" for key, value in sorted(self.match_labels.items())]
        return ",".join(pairs + [str(requirement) for requirement in self.match_expressions])


class AnyNodeSelector(Selector):
    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        terms = [(key, [value]) for key, value in self.match_labels.items()]
        for key, values in terms + [(r.key, r.values) for r in self.match_expressions]:
            if not re.fullmatch(rf"([a-z0-9.-]{{1,253}}/)?{_WORD}", key):
                raise ValueError(f"{key[:80]!r} is not a label's name")
            if not all(re.fullmatch(f"({_WORD})?", value) for value in values):
                raise ValueError(f"the value for {key} is not a label's value")
        for term in self.match_expressions:
            if bool(term.values) != (term.operator in (Operator.IN, Operator.NOT_IN)):
                rule = "takes no" if term.values else "needs"
                raise ValueError(f"operator {term.operator} for {term.key} {rule} values")
        # Otherwise a group would never select its new Nodes, and would keep creating machines.
        if not self.matches(self.labels()):
            raise ValueError("its terms contradict each other, so no Node could match")
        return self


class NodeSelector(AnyNodeSelector):
    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not str(self):
            raise ValueError("an empty selector would take every Node; give matchLabels")
        return self


def parse_selector(text: str) -> NodeSelector:
    """Reads a selector as kubectl's -l takes it."""
    requirements = []
    for term in re.split(r",(?![^()]*\))", text):
        if not (found := _TERM.fullmatch(term.strip())) or (found["not"] and found["op"]):
            cause = f"{term.strip()[:80]!r} is not a label selector"
            raise BadInput(cause, "Write it like pool=web, zone!=a, gpu, !gpu or 'zone in (a,b)'.")
        sign = (found["op"] or "").strip()
        values = (
            [value.strip() for value in found["values"].strip(" ()").split(",")] if sign else []
        )
        operator = Operator.NOT_IN if sign in ("!=", "notin") else Operator.IN
        if not sign:
            operator = Operator.DOES_NOT_EXIST if found["not"] else Operator.EXISTS
        requirements.append(Requirement(key=found["key"], operator=operator, values=values))
    try:
        return NodeSelector(match_expressions=requirements)
    except ValidationError as error:
        raise BadInput(f"the selector {text[:80]!r}: {first_error(error)[1]}") from None
