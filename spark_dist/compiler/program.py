"""A program: the scorers that give a pipeline's output columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spark_dist.compiler.encoding import encode
from spark_dist.compiler.scorer import Scorer
from spark_dist.compiler.statements import Kernel, Statements, Variable, type_of
from spark_dist.stages import Field, Source, Step
from spark_dist.stages.java import NotCompilable
from spark_dist.stages.steps import Skipping, needed

# So that no method or class can pass the JVM's limits, and the encoding fits one array.
MOST_LINES = 24_000
MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Compiled:
    """A program for `Program.java`, and how to call it.

    Attributes:
        inputs: The columns that each scorer reads.
        outputs: Each step's scorer, and its number among that scorer's outputs.
        filter: The scorer whose output -1 says whether a row stays, if any may be dropped.
        refusing: The scorers with a step whose `handleInvalid` is `error`.
    """

    encoded: bytes
    inputs: Sequence[Sequence[Field]]
    outputs: dict[Step, tuple[int, int]]
    filter: int | None
    refusing: Sequence[int]


class Program:
    """Collects the steps of successive stages.

    Outputs that need the same input columns share a scorer. So each reads only its own columns,
    and those that Spark prunes cost nothing.
    """

    def __init__(self) -> None:
        self._code: dict[Source, Statements] = {}
        self._given: dict[Field, Variable] = {}
        self._tests: list[Statements] = []
        self._lines = self._bytes = 0

    def __contains__(self, source: object) -> bool:
        return source in self._code

    def add(self, outputs: Iterable[Step]) -> None:
        """Takes a stage's outputs, or raises `NotCompilable` and takes none of them."""
        new = [one for one in needed(outputs, self._code) if one not in self._code]
        steps = [one for one in new if isinstance(one, Step)]
        code: dict[Source, Statements] = {one: Statements.of_step(one) for one in steps}
        tests = [Statements.of_step(s, tests_row=True) for s in steps if s.operation.drops_rows]
        for field in new:
            if isinstance(field, Field) and type_of(field) in ("Vec", "Terms"):
                given = self._given.setdefault(field, Variable("Object"))
                code[field] = Statements.of_input(field, given)
        every = [*code.values(), *tests]
        starts = (one.start for own in every for one in own.operands if isinstance(one, Variable))
        lines = self._lines + sum(len(own.lines) for own in every)
        nbytes = self._bytes + sum(one.nbytes for one in starts if isinstance(one, Kernel))
        if lines > MOST_LINES or nbytes > MOST_BYTES:
            raise NotCompilable("it is too large")
        self._code |= code
        self._tests += tests
        self._lines, self._bytes = lines, nbytes

    def compiled(self, outputs: Iterable[Step]) -> Compiled:
        """The program for these of the steps that were added."""
        groups: dict[frozenset[Field], list[Step]] = {}
        for step in dict.fromkeys(outputs):
            groups.setdefault(frozenset(_fields([step])), []).append(step)
        results = [[self._code[step] for step in steps] for steps in groups.values()]
        results += [self._tests] if self._tests else []
        kernels: dict[Kernel, int] = {}
        inputs, scorers, refusing = [], [], []
        for at, own in enumerate(results):
            inputs.append(_fields(one for last in own for one in last.inputs))
            ends = (one for last in own for one in (*last.inputs, last.result))
            reached = needed(one for one in ends if isinstance(one, Step))
            refusing += [at] * any(map(_refuses, reached))
            registers = [self._given.get(field, field) for field in inputs[-1]]
            scorer = Scorer(registers, list(map(self._leading_to, own)))
            scorers.append(scorer.encoded(lambda one: kernels.setdefault(one, len(kernels))))
        places = {
            step: (scorer, number)
            for scorer, steps in enumerate(groups.values())
            for number, step in enumerate(steps)
        }
        encoded = encode([[[one.name, one.arguments] for one in kernels], scorers])
        return Compiled(encoded, inputs, places, len(groups) if self._tests else None, refusing)

    def _leading_to(self, last: Statements) -> list[Statements]:
        return [*(self._code[one] for one in needed(last.inputs) if one in self._code), last]


def _refuses(source: Source) -> bool:
    operation = source.operation if isinstance(source, Step) else None
    return isinstance(operation, Skipping) and operation.handle_invalid not in ("keep", "skip")


def _fields(sources: Iterable[Source]) -> list[Field]:
    return [one for one in needed(sources) if isinstance(one, Field)]
