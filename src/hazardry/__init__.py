"""Parametric survival regression: any baseline under any structure of the Amoud class."""

from hazardry.errors import DataError, DataWarning, FitError, SamplingWarning
from hazardry.version import __version__ as __version__
lazy from hazardry import datasets, generators, priors
lazy from hazardry.api.compare import compare
lazy from hazardry.api.fit import fit
lazy from hazardry.api.load import load
lazy from hazardry.api.lr_test import lr_test
lazy from hazardry.api.multistate import aalen_johansen, competing_risks, multistate
lazy from hazardry.api.nonparametric import cox, kaplan_meier, logrank, pohar_perme, ttt
lazy from hazardry.api.sample import sample
lazy from hazardry.api.select import select
lazy from hazardry.api.study import study
lazy from hazardry.data.population.life_table import LifeTable
lazy from hazardry.filesystem.paths import DataFile
lazy from hazardry.model.baselines.base import Baseline
lazy from hazardry.model.baselines.spline import Spline
lazy from hazardry.model.parameters import Positive, Real
lazy from hazardry.reporting.report import report
lazy from hazardry.results.cox import Cox
lazy from hazardry.results.distribution import Distribution
lazy from hazardry.results.fit import Fit
lazy from hazardry.results.hypothesis import Test
lazy from hazardry.results.kaplan_meier import KaplanMeier
lazy from hazardry.results.model import Model
lazy from hazardry.results.multistate import MultiState
lazy from hazardry.results.posterior import Posterior
lazy from hazardry.results.posterior_ranking import PosteriorRanking
lazy from hazardry.results.ranking import Ranking
lazy from hazardry.results.selection import Selection
lazy from hazardry.results.study import Study

__all__ = [
    "Baseline",
    "Cox",
    "DataError",
    "DataFile",
    "DataWarning",
    "Distribution",
    "Fit",
    "FitError",
    "KaplanMeier",
    "LifeTable",
    "Model",
    "MultiState",
    "Positive",
    "Posterior",
    "PosteriorRanking",
    "Ranking",
    "Real",
    "SamplingWarning",
    "Selection",
    "Spline",
    "Study",
    "Test",
    "aalen_johansen",
    "compare",
    "competing_risks",
    "cox",
    "datasets",
    "fit",
    "generators",
    "kaplan_meier",
    "load",
    "logrank",
    "lr_test",
    "multistate",
    "pohar_perme",
    "priors",
    "report",
    "sample",
    "select",
    "study",
    "ttt",
]
