"""Which items of TRIPOD+AI (Collins and others, BMJ 2024) a report answers, and which are left to its author."""

from typing import NamedTuple


class Item(NamedTuple):
    numbers: str
    topic: str
    needs: str = ""  # what the report must have to answer it. With nothing, only the author can
    where: str = ""


_ITEMS = [
    Item("1 to 4", "Title, abstract, background and objectives"),
    Item("5, 6a, 6c", "Sources and dates of the data, the setting, and treatments"),
    Item("6b", "Eligibility", "definition", "The definition"),
    Item("7", "Preparing the data and checking its quality"),
    Item("8a", "The outcome and its horizon", "definition", "The definition"),
    Item("8b, 8c, 9c", "Who assessed outcomes and predictors, and whether blind"),
    Item("9a, 9b", "Predictors, and when they were measured", "definition", "The definition; Settings"),
    Item("10", "How the size of the study was arrived at"),
    Item(
        "11",
        "Missing data",
        "characteristics",
        "Participants. Nothing is imputed: a record lacks what was not measured",
    ),
    Item(
        "12a to 12c",
        "Partition, type of model, tuning and internal validation",
        "choices",
        "Chosen on tuning; Settings",
    ),
    Item("12d, 23b", "Heterogeneity across clusters, such as hospitals"),
    Item("12e", "Measures of performance", "always", "The tables and figures"),
    Item("12f, 24", "Updating of the model"),
    Item("12g, 22", "The model in full, and how it predicts. Say where others can get it"),
    Item("13", "Class imbalance", "choices", "No method resamples or reweights the classes"),
    Item("14", "Fairness: what was done about it"),
    Item(
        "15",
        "The model's output, and thresholds. The reasons for those are yours",
        "risks",
        "Risks; Thresholds",
    ),
    Item("16, 20c", "Differences between development and evaluation data", "characteristics", "Participants"),
    Item("17 to 19", "Ethics, funding, protocol, sharing, and patients' involvement"),
    Item("20a", "The flow of participants", "flow", "The flow diagram"),
    Item("20b, 21", "Participants' characteristics, follow-up and events", "characteristics", "Participants"),
    Item("23a", "Performance, with intervals", "intervals", "The tables"),
    Item("23a", "Performance in subgroups", "subgroups", "Subgroups"),
    Item("25 to 27", "Interpretation, limitations and usability"),
]


def checklist(has: set[str]) -> tuple[list[Item], list[Item]]:
    """The items that are answered, and the rest."""
    return [item for item in _ITEMS if item.needs in has], [item for item in _ITEMS if item.needs not in has]
