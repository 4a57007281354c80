"""Arithmetic word problems, such as GSM8K's, solved by an agent and graded on the final number."""

import re
from fractions import Fraction
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from nexus_temporal import RunAgent, task

_MARKER = re.compile(r"####|\b(?:A|(?i:answer))\**:")
_NUMBER = re.compile(
    r"(-?)\$?((?:\d{1,3}(?:,\d{3}){1,30}|\d{1,99})(?:\.\d{1,99})?|\.\d{1,99})(?:/([1-9]\d{0,98}))?"
)
# Bold or a box before the number; after it, those and units, but no more arithmetic.
_ANSWER = re.compile(rf"(?:[\s*$]|\\boxed\{{|\\[($])*{_NUMBER.pattern}(?:[^\d+=]*)")


def final_number(text: str) -> Fraction | None:
    """The one number on the line after the last `Answer:`, `A:` or `####`, or in a text that is only that."""
    *marked, rest = _MARKER.split(text.replace("\N{MINUS SIGN}", "-"))
    rest = rest.strip(" \t\r\n*")
    if not (found := _ANSWER.fullmatch(rest.partition("\n")[0] if marked else rest)):
        return None
    sign, digits, denominator = found.groups()
    return Fraction(sign + digits.replace(",", "")) / int(denominator or 1)


def grade(reply: str, solution: str) -> float:
    number = final_number(reply)
    return float(number is not None and number == final_number(solution))


class Problem(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str
    answer: str = Field(validation_alias=AliasChoices("answer", "ground_truth"))

    @field_validator("answer")
    @classmethod
    def _has_a_number(cls, answer: str) -> str:
        if final_number(answer) is None:
            raise ValueError("give a number, or a solution that ends in `#### NUMBER` or `A: NUMBER`")
        return answer


class WordProblemInput(BaseModel):
    instance: Problem
    run_agent: RunAgent


@task
async def word_problem(input: WordProblemInput) -> dict[str, Any]:
    result = await input.run_agent(user_prompt=input.instance.question)
    reply = str(result.output)
    number = final_number(reply)
    return {
        "reward": grade(reply, input.instance.answer),
        "answer": None if number is None else str(number),
        "expected": str(final_number(input.instance.answer)),
    }
