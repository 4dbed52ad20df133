"""Reference results from R, and the data that they were computed on.

`r_fits.json` holds the results for the bundled data; the other cases need ../shared.
"""

import json
from pathlib import Path

import pytest
from support import load_dataset, load_shared_cases

BUNDLED_CASES = {
    case["id"]: case for case in json.loads(Path(__file__).with_name("r_fits.json").read_text())
}


def load_peer_cases(*kinds):
    """Return the cases whose id starts with one of `kinds`, except for approximations."""

    def is_selected(case):
        is_exact = case.get("compare") != "approximation"
        return case["id"].split("-")[0] in kinds and is_exact

    bundled_cases = [
        pytest.param(case, id=case_id)
        for case_id, case in BUNDLED_CASES.items()
        if is_selected(case)
    ]
    return bundled_cases + load_shared_cases(
        "peers.json", lambda case: is_selected(case) and case["id"] not in BUNDLED_CASES
    )


def format_case_outcome(case):
    """Return the left-hand side of the formula for `case`."""
    if "upper" in case:
        return f"Interval({case['time']}, {case['upper']})"
    return f"Surv({', '.join(case[key] for key in ('entry', 'time', 'event') if key in case)})"


def standardize(values):
    return (values - values.mean()) / values.std()


def load_case_data(case):
    """Return the data of `case`, with the row filter and derived columns that R's fit used."""
    data = load_dataset(case["data"])
    match case["data"].removesuffix(".csv"):
        case "lung":
            data = data.dropna(subset="ph.ecog")
            return data.assign(died=data.status == 2, female=data.sex == 2, w=1 + data.age % 3)
        case "bc":
            return data.assign(medium=data.group == "Medium", poor=data.group == "Poor")
        case "leuksurv":
            z_scores = {f"{name}_z": standardize(data[name]) for name in ("age", "wbc", "tpi")}
            return data.assign(years=data.time / 365.24, **z_scores)
        case "alloauto":
            return data.assign(auto=data.type == 2, row=data.index)
        case "bcdeter":
            return data.assign(chemo=data.treat == 2)
        case "kidney":
            return data.assign(female=data.sex == 2)
        case "colon":
            data = data.assign(
                years=data.time / 365.25, age10=(data.age - 60) / 10, etype2=data.etype == 2
            )
            data = data.assign(lev=data.rx == "Lev", lev5fu=data.rx == "Lev+5FU")
            return data if "colon_all" in case["id"] else data[data.etype == 2]
        case "rats":
            return data.assign(t100=data.time / 100)[data.sex == "f"]
        case "gastric":
            return data.assign(years=data.time / 365.25)
        case "channing":
            data = data[
                (data.age > data.ageentry) & ((data.gender == 2) | ("women" not in case["id"]))
            ]
            return data.assign(
                t0=data.ageentry / 12 - 60, t1=data.age / 12 - 60, male=data.gender == 1
            )
        case "e1684":
            return data.dropna().assign(age10=data.AGE / 10)
        case "colon_relsurv":
            data = data.assign(years=data.surv_mm / 12, died=data.status.str.startswith("Dead"))
            indicators = {"female": data.sex == "Female", "distant": data.stage == "Distant"}
            return data.assign(age10=(data.age - 70) / 10, **indicators)
        case "mgus2":
            years = data.ptime.where(data.pstat == 1, data.futime) / 12
            causes = {"cause1": data.pstat == 1, "cause2": (data.pstat == 0) & (data.death == 1)}
            return data.assign(
                years=years, male=data.sex == "M", age10=(data.age - 70) / 10, **causes
            )
    return data
