"""Write the reference values in this directory: python generate.py [path of Rscript].

The expressions are drawn from a grammar that omits parentheses at random, so that R decides their
precedence.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

DIRECTORY = Path(__file__).parent
EXPRESSION_COUNT, ROW_COUNT = 260, 24
EXPLICIT_TERMS = [
    "cut(age, c(0, 55, 65, 100))",
    "cut(age, c(50, 60, 70), right = FALSE, include.lowest = TRUE)",
    "cut(age, 3)",
    "cut(age, seq(30, 90, by = 20), labels = c('young', 'middle', 'old'))",
    "cut(age, c(-Inf, 60, Inf), labels = FALSE)",
    "cut(age, quantile(age), include.lowest = TRUE)",
    "cut(age, quantile(age, c(0, 0.5, 1)))",
    "cut(lab * 1000, c(0, 1234.5, 1236, 99999))",
    "factor(grade, c(3, 1, 2))",
    "factor(grade, levels = 1:2)",
    "factor(grade, labels = c('low', 'mid', 'high'))",
    "factor(grade, 1:3, c('low', 'high', 'high'))",
    "as.factor(grade) * age",
    "relevel(factor(arm), ref = 'c')",
    "relevel(factor(grade + 1), ref = 2)",
    "relevel(factor(grade), '3'):age + age",
    "ifelse(age > 60, 'old', 'young')",
    "ifelse(is.na(site), 'unknown', site)",
    "ifelse(lab > 2, arm, site)",
    "factor(ifelse(grade == 1, NA, arm))",
    "(age > 60) + (arm %in% c('a', 'c'))",
    "(age + dose + arm)^2 - age:dose",
    "arm / age",
    "I(arm == site)",
    "scale(age) + scale(dose, center = 1, scale = 2)",
    "poly(age, 2) + poly(dose, 2, raw = TRUE)",
    "bs(age, df = 4)",
    "bs(age, knots = 60, Boundary.knots = c(30, 90), degree = 2)",
]


def make_data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "age": rng.integers(40, 81, ROW_COUNT).astype(float),
            "dose": rng.integers(-8, 20, ROW_COUNT) / 4,
            "grade": rng.integers(1, 4, ROW_COUNT).astype(float),
            "arm": rng.choice(list("abc"), ROW_COUNT),
            "lab": rng.integers(1, 40, ROW_COUNT) / 8,
            "flag": rng.integers(0, 2, ROW_COUNT).astype(float),
            "site": rng.choice(list("abd"), ROW_COUNT),
        }
    )
    for name in ("lab", "flag", "site"):
        data.loc[rng.choice(ROW_COUNT, 4, replace=False), name] = np.nan
    return data


def draw_expression(rng, depth, uses_reductions):
    """Return a random R expression with `depth` levels of operators.

    With `uses_reductions`, only columns without missing values are used, since R applies a
    reduction before it drops rows.
    """

    def draw_operand():
        text = draw_expression(rng, depth - 1, uses_reductions)
        return f"({text})" if rng.random() < 0.35 else text

    numeric_columns = ["age", "dose", "grade", *([] if uses_reductions else ["lab", "flag"])]
    if not depth:
        text = "arm" if uses_reductions else rng.choice(["arm", "site"])
        reduction = rng.choice(["mean", "median", "sd", "min", "max", "sum", "var", "IQR"])
        return rng.choice(
            [
                *numeric_columns,
                rng.choice(["2", "0.5", "3L", "60", "1e1", "TRUE"]),
                f"({text} {rng.choice(['==', '!='])} 'a')",
                f"{text} %in% c('a', 'b')",
                f"{rng.choice(numeric_columns)} %in% {rng.choice(['c(1, 2)', '0:1', 'c(NA, 3)'])}",
                f"{reduction}({rng.choice(numeric_columns)})" if uses_reductions else "is.na(lab)",
            ]
        )
    productions = [
        lambda: f"{draw_operand()} {rng.choice('+-*/')} {draw_operand()}",
        lambda: f"{draw_operand()} {rng.choice('+-*/')} {draw_operand()}",
        lambda: (
            f"{draw_operand()} {rng.choice(['==', '!=', '<', '<=', '>', '>='])} {draw_operand()}"
        ),
        lambda: f"{draw_operand()} {rng.choice('&|')} {draw_operand()}",
        lambda: f"{draw_operand()} {rng.choice(['%%', '%/%'])} {rng.choice(['2', '4', '-8'])}",
        lambda: f"{draw_operand()}^{rng.choice(['2', '-1', '2^2'])}",
        lambda: f"{rng.choice('!-')}{draw_operand()}",
        lambda: f"ifelse({draw_operand()}, {draw_operand()}, {draw_operand()})",
        lambda: (
            f"{rng.choice(['pmin', 'pmax'])}({draw_operand()}, {draw_operand()}, {draw_operand()})"
        ),
        lambda: f"pmax({draw_operand()}, {draw_operand()}, na.rm = TRUE)",
        lambda: (
            f"{rng.choice(['abs', 'floor', 'ceiling', 'sign', 'round', 'is.na'])}({draw_operand()})"
        ),
        lambda: f"log(abs({draw_operand()}) + 1, {rng.choice(['2', 'base = 10'])})",
    ]
    return rng.choice(productions)()


def main(rscript="Rscript"):
    rng = random.Random(0)
    expressions = (
        draw_expression(rng, 2 + index % 2, index % 4 == 0) for index in range(EXPRESSION_COUNT)
    )
    terms = [*EXPLICIT_TERMS, *(f"I(as.numeric({text}))" for text in expressions)]
    with tempfile.TemporaryDirectory() as directory:
        make_data().to_csv(DIRECTORY / "expression_data.csv", index=False)
        (path := Path(directory, "terms.json")).write_text(json.dumps(terms))
        subprocess.run([rscript, "reference.R", path], cwd=DIRECTORY, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
