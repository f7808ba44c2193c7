"""The source of one subclass of `Scorer.java`, and its registers."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from spark_dist.compiler.statements import NUMBER, Kernel, Operand, Statements, Variable, type_of
from spark_dist.stages.java import Value

# Short methods leave the JIT compiler room to inline the kernels, and never pass the JVM's limits.
_LINES_IN_A_METHOD = 12
_OPERAND = re.compile(r"\$(\d+)")
_HEAD = """\
import org.apache.spark.unsafe.types.UTF8String;
import spark_dist.kernels.*;

public final class CompiledScorer extends Scorer {
public CompiledScorer(double[] n, Object[] o, int[] results, Object[] names, int groups) {
super(n, o, results, names, groups);
}
"""


class Scorer:
    """Computes outputs of the same `inputs`. Each is the result of the last of its `steps`.

    Steps that the same outputs need form a group, which runs at most once for a row.
    """

    def __init__(self, inputs: Sequence[Operand], outputs: Sequence[Sequence[Statements]]) -> None:
        self._registers: dict[Operand, int] = {one: at for at, one in enumerate(inputs)}
        self._numbers = [0.0] * len(inputs)
        self._objects: list[Kernel | str | None] = [None] * len(inputs)
        self._outputs = outputs
        self._users: dict[Statements, list[int]] = {}
        for output, steps in enumerate(outputs):
            for step in steps:
                self._users.setdefault(step, []).append(output)

    def encoded(self, number_of: Callable[[Kernel], int]) -> list[Value]:
        """What `Program.java` needs to make one."""
        methods: list[str] = []
        calls: list[list[str]] = [[] for _ in self._outputs]
        numbered = enumerate(self._users)
        for users, steps in itertools.groupby(numbered, lambda pair: self._users[pair[1]]):
            lines = [line for number, step in steps for line in self._lines(number, step)]
            for start in range(0, len(lines), _LINES_IN_A_METHOD):
                group, body = len(methods), "\n".join(lines[start : start + _LINES_IN_A_METHOD])
                methods.append(f"private void group{group}() {{\n{body}\nran[{group}] = row;\n}}\n")
                for output in users:
                    calls[output].append(f"if (ran[{group}] != row) group{group}();\n")
        groups = len(methods)
        methods += [f"private void output{n}() {{\n{''.join(c)}}}\n" for n, c in enumerate(calls)]
        cases = "".join(f"case {at}: output{at}(); break;\n" for at in range(len(calls)))
        methods.append(
            f"protected void compute(int output) {{\nswitch (output) {{\n{cases}}}\n}}\n"
        )
        results = [self._registers[steps[-1].result] for steps in self._outputs]
        return [
            f"{_HEAD}{''.join(methods)}}}\n",
            np.array(self._numbers),
            [number_of(one) if isinstance(one, Kernel) else one for one in self._objects],
            np.array(results, np.int32),
            [step.names for step in self._users],
            groups,
        ]

    def _lines(self, number: int, step: Statements) -> Iterator[str]:
        *first, last = (
            _OPERAND.sub(lambda found: self._read(step.operands[int(found[1])]), line)
            for line in step.lines
        )
        lines = [*first, f"{self._place(step.result)} = {last}"]
        yield f"step = {number}; {lines[0]};"
        yield from (f"{line};" for line in lines[1:])

    def _read(self, operand: Operand) -> str:
        kind, place = type_of(operand), self._place(operand)
        return place if kind == NUMBER else f"(({kind}) {place})"

    def _place(self, operand: Operand) -> str:
        is_number = type_of(operand) == NUMBER
        if operand not in self._registers:
            start = operand.start if isinstance(operand, Variable) else None
            self._registers[operand] = len(self._numbers if is_number else self._objects)
            if is_number:
                self._numbers.append(start if isinstance(start, float) else 0.0)
            else:
                assert not isinstance(start, float)
                self._objects.append(start)
        return f"{'n' if is_number else 'o'}[{self._registers[operand]}]"
