"""The cumulative hazard as spreadsheet formulas, with one intermediate value per column.

Spreadsheets have no log1p or expm1, so each formula switches to a series where it would lose
precision. Mathematical functions keep their names here, but take and return cell addresses or
formula text. H is the cumulative hazard, S is survival, and F is 1 - S. The function of a baseline
returns the cell of its log H at `log_time`.
"""

import re
from collections.abc import Callable, Mapping

from hazardry.errors import DataError
from hazardry.model.baselines.spline import Spline
from hazardry.model.layout import ParameterLayout

# Appends a column with a header and a formula, and returns the address of its cell.
type AddColumn = Callable[[str, str], str]
# The address of each parameter, by name. The cell of a positive parameter holds its log.
type ParameterCells = Mapping[str, str]

# The depth of the continued fraction for the upper incomplete gamma function.
_CONTINUED_FRACTION_DEPTH = 12


def _clipped_exp(x: str) -> str:
    """Return the formula of exp(`x`), with `x` clipped so that it cannot overflow."""
    return f"EXP(MIN({x},700))"


def _log_softplus(add_column: AddColumn, x: str) -> str:
    """Return the cell of log(log(1 + exp(`x`))), which is log H if `x` is the log odds."""
    return add_column(
        "log H from log odds", f"IF({x}<-12,{x}-EXP({x})/2,LN(IF({x}>35,{x},LN(1+EXP({x})))))"
    )


def _log_cdf(add_column: AddColumn, x: str) -> str:
    """Return the cell of log(1 - exp(-exp(`x`))), which is log F if `x` is log H."""
    return add_column(
        "log F from log H", f"IF({x}<-12,{x}-EXP({x})/2,LN(1-EXP(-{_clipped_exp(x)})))"
    )


def _combine_tails(add_column: AddColumn, log_cdf: str, log_survival: str) -> str:
    """Return the cell of log H, from `log_cdf` where F is tiny and else from `log_survival`."""
    return add_column("log H", f"IF({log_cdf}<-12,{log_cdf}+EXP({log_cdf})/2,LN(-{log_survival}))")


def _combine_signed_tails(add_column: AddColumn, condition: str, first: str, second: str) -> str:
    """Return the cell of log H, where `first` is log F if `condition` holds, and else `second`."""
    log_cdf = add_column("log F", f"IF({condition},{first},{second})")
    log_survival = add_column("log S", f"IF({condition},{second},{first})")
    return _combine_tails(add_column, log_cdf, log_survival)


def _standard_normal(add_column: AddColumn, z: str) -> str:
    """Return the cell of log H of the standard normal distribution at `z`."""
    asymptotic = f"-({z}^2)/2-LN(ABS({z})*SQRT(2*PI()))+LN(1-1/{z}^2+3/{z}^4-15/{z}^6)"
    near_tail = add_column(
        "log of the nearer tail", f"IF(ABS({z})<30,LN(NORMSDIST(-ABS({z}))),{asymptotic})"
    )
    far_tail = add_column("log of the other tail", f"LN(1-EXP({near_tail}))")
    return _combine_signed_tails(add_column, f"{z}<0", near_tail, far_tail)


def _log_incomplete_gamma(add_column: AddColumn, a: str, log_y: str) -> tuple[str, str]:
    """Return the cells of log P and log(1 - P), for the regularized incomplete gamma P(a, y)."""
    y = add_column("y", _clipped_exp(log_y))
    p = add_column("P(a, y)", f"IF({log_y}<-600,0,IF({y}>2*{a}+100,1,GAMMADIST({y},{a},1,TRUE)))")
    lower_series = f"{a}*{log_y}-{y}-GAMMALN({a}+1)-LN(1-MIN({y}/({a}+1),0.999999))"
    log_lower = add_column("log P", f"IF({p}>1E-290,LN({p}),{lower_series})")
    # Legendre's continued fraction replaces 1 - P where that suffers from cancellation.
    fraction = f"{y}+{2 * _CONTINUED_FRACTION_DEPTH + 1}-{a}"
    for k in range(_CONTINUED_FRACTION_DEPTH, 0, -1):
        fraction = f"{y}+{2 * k - 1}-{a}-{k}*({k}-{a})/({fraction})"
    upper_expansion = f"{a}*{log_y}-{y}-GAMMALN({a})-LN({fraction})"
    log_upper = add_column(
        "log(1 - P)", f"IF({p}<0.99999,LN(1-EXP({log_lower})),{upper_expansion})"
    )
    return log_lower, log_upper


def _standardize_log_time(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    """Return the cell of (`log_time` - mu) / sigma."""
    return add_column("v", f"({log_time}-{cells['mu']})/EXP({cells['sigma']})")


def _exponential(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    return add_column("log H", f"{cells['kappa']}+{log_time}")


def _weibull(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    return add_column(
        "alpha log(kappa t)", f"EXP({cells['alpha']})*({log_time}+{cells.get('kappa', '0')})"
    )


def _gompertz(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    x = add_column("a t", f"{cells['a']}*EXP({log_time})")
    log_exprel = f"IF(ABS({x})<0.00001,{x}/2,IF({x}>35,{x}-LN({x}),LN((EXP({x})-1)/{x})))"
    return add_column("log H", f"{cells['kappa']}+{log_time}+{log_exprel}")


def _gamma(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    shape = add_column("alpha", f"EXP({cells['alpha']})")
    log_y = add_column("log(kappa t)", f"{log_time}+{cells['kappa']}")
    return _combine_tails(add_column, *_log_incomplete_gamma(add_column, shape, log_y))


def _log_normal(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    return _standard_normal(add_column, _standardize_log_time(add_column, log_time, cells))


def _log_logistic(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    return _log_softplus(add_column, _weibull(add_column, log_time, cells))


def _generalized_log_logistic(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    # If eta is fixed, it replaces either rho or kappa among the parameters.
    alpha = f"EXP({cells['alpha']})"
    log_rho = cells.get("rho") or add_column(
        "log rho", f"{alpha}*({cells['eta']}-{cells['kappa']})"
    )
    log_kappa = cells.get("kappa") or add_column("log kappa", f"{cells['eta']}-{log_rho}/{alpha}")
    x = add_column("log(rho (kappa t)^alpha)", f"{log_rho}+{alpha}*({log_time}+{log_kappa})")
    return add_column("log H", f"{_log_softplus(add_column, x)}-{log_rho}")


def _power_generalized_weibull(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    x = add_column(
        "log log(1 + H)", f"{_log_logistic(add_column, log_time, cells)}-{cells['gamma']}"
    )
    return add_column("log H", f"{_clipped_exp(x)}+{_log_cdf(add_column, x)}")


def _exponentiated_weibull(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    def swap_tails(header: str, x: str) -> str:
        """Return the cell of log(-log F) if `x` is log(-log S), and the reverse."""
        exp_x = _clipped_exp(x)
        return add_column(
            header, f"IF({x}>2.5,EXP(-{exp_x})/2-{exp_x},LN(-{_log_cdf(add_column, x)}))"
        )

    weibull = swap_tails("log(-log F) of the Weibull", _weibull(add_column, log_time, cells))
    return swap_tails("log H", add_column("log(-log F)", f"{weibull}+{cells['gamma']}"))


def _modified_kumaraswamy_weibull(
    add_column: AddColumn, log_time: str, cells: ParameterCells
) -> str:
    return add_column(
        "log H", f"{cells['lam']}+{_exponentiated_weibull(add_column, log_time, cells)}"
    )


def _generalized_gamma(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    z, q = _standardize_log_time(add_column, log_time, cells), cells["Q"]
    shape = add_column("1 / Q^2", f"1/MAX(ABS({q}),0.003)^2")
    log_y = add_column("log y", f"LN({shape})+{q}*{z}")
    exact = _combine_signed_tails(
        add_column, f"{q}>0", *_log_incomplete_gamma(add_column, shape, log_y)
    )
    # The shape diverges as Q tends to 0, so an expansion around the log-normal is used there.
    x = f"({q}*{z})"
    deviate = add_column("normal equivalent", f"{z}*(1+{x}/6+{x}^2/36+{x}^3/270)+{q}*(1/3-{x}/36)")
    return add_column(
        "log H", f"IF(ABS({q})<0.003,{_standard_normal(add_column, deviate)},{exact})"
    )


def _generalized_f(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    # The column headers define delta, s1, s2 and x. I is the regularized incomplete beta function.
    q = cells["Q"]
    half_p = add_column("P / 2", f"EXP(MAX({cells['P']},-19))/2")
    delta = add_column("delta", f"SQRT({q}^2+4*{half_p})")
    half_sum = add_column("(delta + Q) / 2", f"IF({q}<0,2*{half_p}/({delta}-{q}),({delta}+{q})/2)")
    s1 = add_column("s1", f"1/{delta}/{half_sum}")
    s2 = add_column("s2", f"{half_sum}/{delta}/{half_p}")
    z = _standardize_log_time(add_column, log_time, cells)
    logit = add_column("logit x", f"{delta}*{z}+LN({s1}/{s2})")
    a = add_column("near shape", f"IF({logit}<0,{s1},{s2})")
    b = add_column("far shape", f"IF({logit}<0,{s2},{s1})")
    x = add_column("the less of x and 1 - x", f"1/(1+{_clipped_exp(f'ABS({logit})')})")
    beta = add_column("I(x)", f"IF(ABS({logit})<600,BETADIST({x},{a},{b}),0)")
    series = f"-{a}*ABS({logit})-GAMMALN({a}+1)-GAMMALN({b})+GAMMALN({a}+{b})"
    near_tail = add_column("log of its tail", f"IF({beta}>1E-290,LN({beta}),MIN({series},-1E-16))")
    complement = f"LN(MAX(BETADIST(1-{x},{b},{a}),1E-300))"
    far_tail = add_column(
        "log of the other tail", f"IF({beta}<0.99999,LN(1-EXP({near_tail})),{complement})"
    )
    exact = _combine_signed_tails(add_column, f"{logit}<0", near_tail, far_tail)
    gamma_limit = _generalized_gamma(add_column, log_time, cells)
    return add_column("log H", f"IF({cells['P']}<-19,{gamma_limit},{exact})")


def _hypertabastic(add_column: AddColumn, log_time: str, cells: ParameterCells) -> str:
    # H = log cosh W, where W = alpha (y coth y - 1) / beta and y = (kappa t)^beta.
    log_y = add_column("log y", f"EXP({cells['beta']})*({log_time}+{cells.get('kappa', '0')})")
    series = f"2*{log_y}+LN(1/3-EXP(2*{log_y})/45+2*EXP(4*{log_y})/945)"
    log_factor = f"IF({log_y}<-3,{series},{log_y}+LN(1/TANH(EXP(MIN({log_y},4)))-EXP(-{log_y})))"
    log_w = add_column("log W", f"{cells['alpha']}-{cells['beta']}+{log_factor}")
    exact = f"IF({log_w}>3,{log_w}+LN(1-LN(2)*EXP(-{log_w})),LN(LN(COSH(EXP({log_w})))))"
    return add_column("log H", f"IF({log_w}<-5,2*{log_w}-LN(2)-EXP(2*{log_w})/6,{exact})")


def _spline(add_column: AddColumn, log_time: str, cells: ParameterCells, spline: Spline) -> str:
    def truncated_cube(knot: float) -> str:
        return f"MAX({log_time}-({knot!r}),0)^3"

    first_knot, *interior_knots, last_knot = spline.constants.tolist()
    terms = [cells["gamma0"], f"{cells['gamma1']}*{log_time}"]
    for index, knot in enumerate(interior_knots, 2):
        weight = repr((last_knot - knot) / (last_knot - first_knot))
        basis = add_column(
            f"basis {index}",
            f"{truncated_cube(knot)}-{weight}*{truncated_cube(first_knot)}"
            f"-(1-{weight})*{truncated_cube(last_knot)}",
        )
        terms.append(f"{cells[f'gamma{index}']}*{basis}")
    value = add_column("spline", "+".join(terms))
    if spline.scale == "hazard":
        return value
    if spline.scale == "odds":
        return _log_softplus(add_column, value)
    return _standard_normal(add_column, value)


_BASELINE_FORMULAS: Mapping[str, Callable[[AddColumn, str, ParameterCells], str]] = {
    "exponential": _exponential,
    "weibull": _weibull,
    "gompertz": _gompertz,
    "gamma": _gamma,
    "lognormal": _log_normal,
    "loglogistic": _log_logistic,
    "gll": _generalized_log_logistic,
    "pgw": _power_generalized_weibull,
    "expweibull": _exponentiated_weibull,
    "mkw": _modified_kumaraswamy_weibull,
    "gengamma": _generalized_gamma,
    "genf": _generalized_f,
    "hypertabastic": _hypertabastic,
    "hypertabastic_scaled": _hypertabastic,
}


def _add_baseline_columns(
    add_column: AddColumn, log_time: str, cells: ParameterCells, layout: ParameterLayout
) -> str:
    """Return the cell of the baseline's log H, from its `spreadsheet` hook if it has one."""
    baseline = layout.model.baseline
    if baseline.spreadsheet:
        substitutions = {
            parameter.name: (
                f"EXP({cells[parameter.name]})" if parameter.is_log_scale else cells[parameter.name]
            )
            for parameter in baseline.parameters
        }
        substitutions["log_time"] = log_time
        # A name that precedes a parenthesis is a spreadsheet function, and is not substituted.
        formula = re.sub(
            r"\b\w+\b(?!\()",
            lambda match: substitutions.get(match[0], match[0]),
            baseline.spreadsheet,
        )
        return add_column("log H", formula)
    if isinstance(baseline, Spline):
        return _spline(add_column, log_time, cells, baseline)
    if baseline.name not in _BASELINE_FORMULAS:
        raise DataError(
            f"A workbook needs the log cumulative hazard of {baseline.name} as a formula. Define "
            'it in the class, as in spreadsheet = "LN(power) + LN(LN(1 + rate * EXP(log_time)))".'
        )
    return _BASELINE_FORMULAS[baseline.name](add_column, log_time, cells)


def add_cumulative_hazard_columns(
    add_column: AddColumn, time: str, cells: ParameterCells, layout: ParameterLayout
) -> str:
    """Add the columns that compute the model's cumulative hazard at `time`, and return its cell.

    Besides the parameters, `cells` has the linear predictors "predictor u1" to "predictor u3".
    """
    u1, u2, u3 = (cells[f"predictor {name}"] for name in ("u1", "u2", "u3"))
    log_time = add_column("log time + u1", f"LN({time})+{u1}")
    log_cumulative = _add_baseline_columns(add_column, log_time, cells, layout)
    if layout.uses_odds:
        log_cdf = _log_cdf(add_column, log_cumulative)
        log_odds = add_column("log odds", f"{u2}-{u1}+{_clipped_exp(log_cumulative)}+{log_cdf}")
        log_cumulative = _log_softplus(add_column, log_odds)
    cumulative = add_column("H", _clipped_exp(f"{log_cumulative}+{u3}-{u1}"))
    if not (cure := layout.model.cure):
        return cumulative
    exp_cure = _clipped_exp(cells["cure"])
    if cure.kind == "mixture":
        cure_fraction = f"1/(1+{_clipped_exp(f'-{cells["cure"]}')})"
        formula = f"-LN({cure_fraction}+EXP(-{cumulative})/(1+{exp_cure}))"
    else:
        cdf = f"IF({cumulative}<0.00001,{cumulative}*(1-{cumulative}/2),1-EXP(-{cumulative}))"
        formula = f"{exp_cure}*{cdf}"
    return add_column("H with the cured", formula)
