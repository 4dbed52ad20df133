"""Example data from the R package survival, under its licence, LGPL (>= 2).

Each function returns a new pandas data frame with the original column names and coding.
"""

from importlib import resources

import pandas as pd

from hazardry.errors import make_unknown_name_error

NAMES = ("colon", "kidney", "lung", "heart", "mgus2", "rats")


def load(name: str) -> pd.DataFrame:
    """Return the data set called `name`, which is one of `NAMES`."""
    if name not in NAMES:
        raise make_unknown_name_error("data set", name, NAMES)
    with resources.files("hazardry.data").joinpath("examples", f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def colon() -> pd.DataFrame:
    """Adjuvant chemotherapy for colon cancer: 929 patients, two rows each.

    `time` is in days and `status` 1 is an event; `etype` 1 is recurrence and 2 death. `rx` is the
    treatment, `sex` 1 is male, `node4` 1 is more than four nodes, and `surg` 1 is a long
    delay after surgery.
    Laurie et al. (1989), J Clin Oncol 7:1447; Moertel et al. (1990), N Engl J Med 322:352.
    """
    return load("colon")


def kidney() -> pd.DataFrame:
    """Catheter infections in 38 dialysis patients (`id`), two rows each.

    `time` is in days and `status` 1 is an infection. `sex` 1 is male and 2 female. `frail` is the
    original paper's frailty estimate, not a covariate.
    McGilchrist and Aisbett (1991), Biometrics 47:461.
    """
    return load("kidney")


def lung() -> pd.DataFrame:
    """Survival of 228 patients with advanced lung cancer.

    `time` is in days; `status` 1 is censored and 2 died, so write `Surv(time, status == 2)`.
    `sex` 1 is male and 2 female. Loprinzi et al. (1994), J Clin Oncol 12:601.
    """
    return load("lung")


def heart() -> pd.DataFrame:
    """The Stanford heart transplant programme: 103 patients in 172 start-stop rows.

    `start` and `stop` are in days and `event` 1 is death. `age` is age minus 48, and `transplant`
    changes over time. Crowley and Hu (1977), J Am Stat Assoc 72:27.
    """
    return load("heart")


def mgus2() -> pd.DataFrame:
    """1,384 patients with monoclonal gammopathy, courtesy of Robert Kyle, Mayo Clinic.

    `ptime` and `pstat` give the months to plasma-cell malignancy, `futime` and `death` those to
    death. Kyle et al. (2002), N Engl J Med 346:564.
    """
    return load("mgus2")


def rats() -> pd.DataFrame:
    """Tumours in 100 litters of three rats, one of each litter treated (`rx`).

    `time` is in weeks and `status` 1 is a tumour.
    Mantel, Bohidar and Ciminera (1977), Cancer Res 37:3863.
    """
    return load("rats")
