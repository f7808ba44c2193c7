"""Every operator and function that is served, over the columns of `table`."""

import re

_MATHEMATICS = """
    exp expm1 sqrt cbrt sin cos tan asin acos atan sinh cosh tanh rint degrees radians sign signum
    ln log log10 log1p log2
"""
_CASTS = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL(6,1) STRING"
_PARTS = (
    "year quarter month day dayofmonth dayofweek weekday dayofyear weekofyear hour minute second"
)
_OTHERS = r"""
    1; -2147483648; 2147483648; 9223372036854775808; .5; 0.050; 1.; 1e3; 1.5BD; 3BD; 2L; 2S; -2Y
    1.1F; 2D; -(2147483648); 'a\'b\n\u00e9\101\%\q'; r'\d'; "text"; DATE '2024-02-29'
    TIMESTAMP '2024-03-10 02:30:00'; CAST(NULL AS INT); i + NULL; NULL = NULL; NULL / 2; pi() * e()
    1 + 2 * k - 3 % 2; - k * 2; NOT b OR k > 1 AND x < 0; +k; !b; `i` + K
    i + 1; y + y; y * h; l - 1; i / k; i / 60.0; l / 3; f * i; f / f; f + 0.1; m * m; m / 3; w * w
    w / m; m + 100; m * CAST(2 AS INT); i % k; x % z; m % 0.4; mod(l, k); pmod(y, y - 1Y)
    pmod(m, k)
    l DIV k; y DIV -1Y; -y; -x; -m; abs(i); abs(m); try_divide(i, k); try_divide(m, k)
    n + 1; n * z; n / 2; n > 1; n = 2.5; n < x; n IN (1, 2); coalesce(n, 0); abs(n); log(n)
    log(2, z); log(x, z); pow(x, z); power(k, x); atan2(x, f); hypot(x, z); floor(log10(i))
    floor(x); ceil(f); ceiling(m); floor(l); floor(i); round(x, 2); round(f, 1); round(z, -2)
    round(m); round(m, 1); round(m, -1); round(m, 4); round(y, -1); bround(i, -1); bround(x)
    x = x; x < z; x >= f; f = 4.1; f > 4; f = i; m = 4.1; w > l; x <> 0; x == z; b < true; x <=> z
    s > 'a'; d < '2021-01-03'; t >= '2024-03-10'; t > d; t = u; d = c; i IS DISTINCT FROM k
    x IN (0, 1, z); k IN (1, NULL); s NOT IN ('', 'aaa'); m IN (1.5, 0); d IN ('2024-02-29')
    k NOT BETWEEN -1 AND 2; b IS FALSE; isnull(x); isnotnull(s); isnan(f); nanvl(f, 0); nanvl(f, f)
    k != 0 AND i / k > 1; k = 0 OR i / k > 1; IF(k = 0, 0, i / k); coalesce(1, 1 / 0); 1 / 0
    CASE k WHEN 1 THEN 'one' WHEN 2 THEN 'two' END; nvl(m, 0); ifnull(f, 0); nvl2(s, 1, 2.5)
    nullif(k, 0); nullif(x, 1); greatest(x, z, f); least(s, n); least(m, w, i)
    s LIKE 'a%'; s NOT LIKE '__'; s LIKE 'a\%\_c'; s LIKE '%!%%' ESCAPE '!'; s ILIKE 'ab%'
    s LIKE '___'; s NOT LIKE 'a!%%' ESCAPE '!'; s RLIKE '^a+$'; s NOT RLIKE 'a'
    regexp_like(n, '\\d')
    regexp_replace(s, '[a,]+', '-'); ucase(s); lcase(s); len(s); char_length(i); character_length(s)
    trim(s); ltrim(s); rtrim(s); trim('a', s); reverse(s); right(s, k); left(s, k); substr(s, k)
    trim(BOTH 'a' FROM s); trim(leading 'a' FROM s); trim(TRAILING ('a' || n) FROM (s))
    trim('a' FROM s); trim(BOTH FROM s); trim(LEADING FROM s); trim('both' FROM s)
    substring(s FROM 2 FOR (1)); substr(trim(TRAILING FROM s) FROM k); int(s IS DISTINCT FROM n)
    substring(s FROM extract(month FROM d) FOR k)
    substring(s, k, i); concat(s, i, m); s || '-' || k; concat_ws(n, s, k); startswith(s, 'a')
    endswith(s, ''); locate('a', s); instr(s, ''); rpad(s, k); lpad(k, 4, '0'); rpad(s, 7, 'xy')
    replace(s, 'a'); split_part(s, ',', -2); split_part(s, '', 1); substring_index(s, 'aa', k)
    translate(s, 'aba,', 'xy'); int(x); bigint(n); double(m); float(n); boolean(n); tinyint(i)
    smallint(l); date(t); timestamp(d); try_cast(x AS INT); try_cast(l AS INT); try_cast(c AS DATE)
    CAST(c AS DATE); CAST(c AS TIMESTAMP); CAST(c AS TIMESTAMP_NTZ); CAST(t AS STRING); string(u)
    CAST(u AS TIMESTAMP); CAST(u AS DATE); CAST(t AS LONG); CAST(t AS DOUBLE); CAST(i AS TIMESTAMP)
    CAST(k AS DECIMAL); CAST(i AS VARCHAR(2)); d + k; k + d; d - 1; date_add(t, 1); date_sub(d, k)
    datediff(t, d); date_diff(c, d); add_months(d, k); last_day(t); make_date(2024, k, 31)
    trunc(d, 'MM'); trunc(t, 'year'); trunc(d, 'quarter'); date_trunc('DAY', t)
    date_trunc('week', u)
    date_trunc('minute', t); extract(YEAR FROM d); extract(dow FROM t); date_part('doy', t)
    datepart('week', d); date_format(t, 'yyyy-MM-dd HH:mm:ss'); date_format(d, 'E, d MMM yy')
    date_format(u, "EEEE MMMM h:m a 'at' H"); to_date(c); to_date(t); to_date(c, 'yyyy-M-d')
    to_date(c, 'yyyy-MM-dd'); to_date(20240100 + k, 'yyyyMMdd'); to_timestamp(c); unix_timestamp(t)
    to_timestamp(c, 'yyyy-MM-dd HH:mm:ss'); unix_timestamp(c); unix_timestamp(d); hour(c); year(c)
    from_unixtime(i); from_unixtime(k, 'd HH'); months_between(t, d)
    months_between(d, '2024-04-30')
    IDENTIFIER('i'); IDENTIFIER(string(X'606b60')); contains(s, 'a'); dayofmonth(c)
    x < 1 = b; b = b < true; k = 1 IS NULL; k = 1 IN (true); NOT k IN (1); - k % 3; k * 7 DIV 2 * 3
    k * 7 % 4 * 2; k + 7 % 4; k + 1 BETWEEN 0 AND 2 AND b; s || 'a' LIKE 'a%'; NOT b IS NULL
"""

LISTED = [
    *(f"{name}(x)" for name in _MATHEMATICS.split()),
    *(f"CAST({column} AS {kind})" for kind in _CASTS.split() for column in "bilfxzmwn"),
    *(f"{name}({column})" for name in _PARTS.split() for column in "dtu"),
    *re.split(r"\s*[;\n]\s*", _OTHERS.strip()),
]
