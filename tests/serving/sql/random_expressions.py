"""Random expressions over the columns of `table`, which Spark accepts in both of its modes."""

import re

# Each capital in braces is a further expression: an integer, any number, a boolean, a string, a
# date or a timestamp. Functions whose last bit may differ from Java's are left out.
_LEAVES = {
    "I": "y h i i k k l 0 2 -3 100 7L 2Y",
    "N": "f x x z z m m w 1.5 0.1 60.0 2e0 -0.25D 1.5F",
    "B": "b b true",
    "S": "s s n 'a' 'b,' ''",
    "D": "d d DATE'2024-01-31'",
    "T": "t t u",
}
_FORMS = {
    "I": """
        ({I} + {I}); ({I} - {I}); ({I} * {I}); ({I} % {I}); ({I} DIV {I}); pmod({I}, {I}); (- {I})
        abs({I}); CAST({N} AS INT); CAST({N} AS BIGINT); CAST({I} AS TINYINT); CAST({B} AS INT)
        try_cast({N} AS SMALLINT); try_cast({S} AS INT); CAST({S} AS BIGINT); length({S})
        instr({S}, {S}); year({D}); dayofweek({T}); hour({T}); weekofyear({D}); datediff({D}, {T})
        round({I}, -1); IF({B}, {I}, {I}); coalesce({I}, {I}); nullif({I}, {I}); least({I}, {I})
    """,
    "N": """
        {I}; {I}; ({N} + {N}); ({N} - {N}); ({N} * {N}); ({N} / {N}); ({I} / {N}); ({N} % {N})
        ({I} * {N}); ({N} + {I}); pmod({N}, {N}); (- {N}); abs({N}); sqrt({N}); sign({N})
        floor({N}); ceil({N}); round({N}); round({N}, 2); bround({N}, 1); try_divide({N}, {N})
        CAST({N} AS DOUBLE); CAST({N} AS FLOAT); CAST({N} AS DECIMAL(9,3)); CAST({S} AS DOUBLE)
        greatest({N}, {N}, {I}); coalesce({N}, {N}); nanvl({N}, {N}); IF({B}, {N}, {I})
        CASE WHEN {B} THEN {N} WHEN {B} THEN {N} END; CASE {I} WHEN 0 THEN {N} ELSE {N} END
    """,
    "B": """
        ({N} < {N}); ({N} >= {I}); ({N} = {N}); ({I} != {I}); ({N} <=> {N}); ({S} <= {S})
        ({D} > {T}); ({B} AND {B}); ({B} OR {B}); (NOT {B}); ({N} IS NULL); ({S} IS NOT NULL)
        ({N} BETWEEN {N} AND {N}); ({I} IN (0, 1, 7)); ({N} NOT IN (1.5, {N})); ({S} LIKE '%a_')
        isnan({N}); CAST({N} AS BOOLEAN); contains({S}, {S}); ({B} = {B}); ({B} IS NOT TRUE)
    """,
    "S": """
        upper({S}); lower({S}); trim({S}); ({S} || {S}); concat_ws('-', {S}, {S}); left({S}, k)
        substring({S}, k, 2); substr({S}, -3, k); lpad({S}, k, {S}); replace({S}, {S}, 'Z')
        substring_index({S}, {S}, k); CAST({I} AS STRING); CAST({N} AS STRING); string({T})
        CAST({D} AS STRING); CAST({B} AS STRING); IF({B}, {S}, {S}); coalesce({S}, {S})
    """,
    "D": """
        date_add({D}, k); add_months({D}, k); last_day({D}); CAST({T} AS DATE); to_date(c)
        trunc({D}, 'week'); greatest({D}, {D}); make_date(2023, k, 30)
    """,
    "T": """
        CAST({D} AS TIMESTAMP); CAST(c AS TIMESTAMP); CAST({T} AS TIMESTAMP_NTZ); coalesce({T}, {T})
        date_trunc('hour', {T}); date_trunc('month', {T}); IF({B}, {T}, {D})
    """,
}


def random_expression(draws, depth, kind=None):
    kind = kind or draws.choice("IINNNBBSSDT")
    if depth == 0:
        return draws.choice(_LEAVES[kind].split())
    form = draws.choice(re.split(r"\s*[;\n]\s*", _FORMS[kind].strip()))
    return re.sub(
        r"\{(\w)\}", lambda x: random_expression(draws, draws.randrange(depth), x[1]), form
    )
