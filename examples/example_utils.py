"""Argument parsing, display options and output functions shared by the example scripts."""

import argparse
from pathlib import Path

import pandas as pd

pd.set_option("display.width", 120, "display.max_columns", 20, "display.precision", 3)
pd.set_option("display.float_format", lambda x: f"{x:.2f}" if abs(x) >= 100 else f"{x:.4g}")


def parse_arguments(description, data_help=None):
    """Parse the command line, which takes a data file if `data_help` is set."""
    parser = argparse.ArgumentParser(description=description)
    if data_help:
        parser.add_argument("data", type=Path, help=data_help)
    parser.add_argument("--figures", type=Path, default=Path("figures"), help="output directory")
    return parser.parse_args()


def merge_estimates(fit, posterior):
    """Return the maximum likelihood and posterior estimates in one table."""
    columns = ["block", "term", "estimate", "std_error"]
    return fit.coefficients[columns].merge(
        posterior.coefficients[columns], on=columns[:2], suffixes=("", "_posterior")
    )


def save_figure(output_directory, name, ax):
    output_directory.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(output_directory / f"{name}.png", dpi=150)
