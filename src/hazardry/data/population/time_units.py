"""The units in which times can be stated."""

# The number of each unit in one year.
TIME_UNITS = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}
