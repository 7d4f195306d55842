"""The tables of the OMOP Common Data Model, and the columns that events are made from."""

from collections.abc import Sequence
from typing import NamedTuple

from motor_jax.records import meds


class EventTable(NamedTuple):
    """The stems of a table's column names: `{when}_date`, `{when}_datetime`, `{what}_concept_id` and so on."""

    when: str
    what: str | None = None
    until: str | None = None
    code: str | None = None  # for a table whose rows all mean one thing
    is_billing: bool = False
    has_values: bool = False
    stands_in_for: str | None = None


EVENT_TABLES = {
    "death": EventTable("death", code=meds.DEATH),
    "observation_period": EventTable(
        "observation_period_start", until="observation_period_end", code=meds.ENTRY
    ),
    "visit_occurrence": EventTable("visit_start", "visit", until="visit_end"),
    "visit_detail": EventTable("visit_detail_start", "visit_detail"),
    "condition_occurrence": EventTable("condition_start", "condition", is_billing=True),
    "drug_exposure": EventTable("drug_exposure_start", "drug"),
    "procedure_occurrence": EventTable("procedure", "procedure", is_billing=True),
    "measurement": EventTable("measurement", "measurement", has_values=True),
    "observation": EventTable("observation", "observation", has_values=True),
    "device_exposure": EventTable("device_exposure_start", "device"),
    "condition_era": EventTable(
        "condition_era_start", "condition", is_billing=True, stands_in_for="condition_occurrence"
    ),
    "drug_era": EventTable("drug_era_start", "drug", stands_in_for="drug_exposure"),
}
DEMOGRAPHICS = ("gender", "race", "ethnicity")
VOCABULARY_TABLES = ("concept", "concept_relationship", "concept_ancestor")
UNUSED_TABLES = (
    "care_site",
    "cohort",
    "cohort_attribute",
    "cost",
    "dose_era",
    "episode",
    "episode_event",
    "fact_relationship",
    "location",
    "note_nlp",
    "payer_plan_period",
    "provider",
    "specimen",
)
TABLES = ("person", *EVENT_TABLES, "note", *VOCABULARY_TABLES, *UNUSED_TABLES)

# Inpatient visit, emergency room and inpatient visit, inpatient hospital, intensive care, inpatient
# critical care facility, inpatient cardiac care facility, and hospital.
INPATIENT_CONCEPTS = (9201, 262, 8717, 32037, 581379, 581383, 38004515)
# A hospital's emergency room, observation room and ambulatory surgical centre. Some sources, such as MIMIC-IV, file a
# whole stay under the place where it began. Elsewhere these visits end the same day.
ENTRANCE_CONCEPTS = (8870, 581385, 8883)
OPERATORS = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}
BILLING_VOCABULARIES = "ICD9CM|ICD9Proc|ICD10|ICD10CM|ICD10PCS|CPT4|HCPCS|DRG"

# For files with no header: the columns of each version from 5.4 back to 5.0. A dot is one that is never read. A + marks
# those that 5.4 added, a * those of 5.3, and a ^ those of 5.1.
_ORDERS = {
    "person": [
        "person_id gender_concept_id year_of_birth month_of_birth day_of_birth birth_datetime race_concept_id "
        "ethnicity_concept_id . . . . gender_source_value gender_source_concept_id race_source_value "
        "race_source_concept_id ethnicity_source_value ethnicity_source_concept_id"
    ],
    "death": ["person_id death_date ^death_datetime . . . ."],
    "observation_period": [
        ". person_id observation_period_start_date observation_period_end_date .",
        ". person_id observation_period_start_date . observation_period_end_date . .",
    ],
    "visit_occurrence": [
        "visit_occurrence_id person_id visit_concept_id visit_start_date visit_start_datetime visit_end_date "
        "visit_end_datetime . . . visit_source_value visit_source_concept_id ^. ^. ^. ^. ^."
    ],
    "visit_detail": [
        # 5.3.0 and 5.3.1 have as many columns as later versions, with the discharge in the source's place. Only
        # a text in the eleventh tells them apart.
        ". person_id visit_detail_concept_id visit_detail_start_date visit_detail_start_datetime . . . . . "
        "admitting_source_concept_id discharge_to_concept_id . . . . . . visit_occurrence_id",
        ". person_id visit_detail_concept_id visit_detail_start_date visit_detail_start_datetime . . . . . "
        "visit_detail_source_value visit_detail_source_concept_id . . . . . . visit_occurrence_id",
    ],
    "condition_occurrence": [
        ". person_id condition_concept_id condition_start_date condition_start_datetime . . . . . . "
        "visit_occurrence_id . condition_source_value condition_source_concept_id .",
        ". person_id condition_concept_id condition_start_date ^condition_start_datetime . ^. . . . "
        "visit_occurrence_id *. condition_source_value condition_source_concept_id ^. ^.",
        ". person_id condition_concept_id condition_start_date condition_start_datetime . . . . . "
        "visit_occurrence_id condition_source_value condition_source_concept_id",
    ],
    "drug_exposure": [
        ". person_id drug_concept_id drug_exposure_start_date drug_exposure_start_datetime . . . "
        "drug_type_concept_id . . . . . . . . visit_occurrence_id *. drug_source_value drug_source_concept_id . .",
        ". person_id drug_concept_id drug_exposure_start_date ^drug_exposure_start_datetime . ^. "
        "drug_type_concept_id . . . . . . . . . . visit_occurrence_id drug_source_value drug_source_concept_id . .",
    ],
    "procedure_occurrence": [
        ". person_id procedure_concept_id procedure_date ^procedure_datetime +. +. . . . . visit_occurrence_id *. "
        "procedure_source_value procedure_source_concept_id ."
    ],
    "measurement": [
        ". person_id measurement_concept_id measurement_date measurement_datetime *. . operator_concept_id "
        "value_as_number value_as_concept_id unit_concept_id . . . visit_occurrence_id *. measurement_source_value "
        "measurement_source_concept_id unit_source_value +. value_source_value +. +."
    ],
    "observation": [
        ". person_id observation_concept_id observation_date observation_datetime . value_as_number value_as_string "
        "value_as_concept_id . unit_concept_id . visit_occurrence_id *. observation_source_value "
        "observation_source_concept_id unit_source_value . +value_source_value +. +."
    ],
    "device_exposure": [
        ". person_id device_concept_id device_exposure_start_date ^device_exposure_start_datetime . ^. . . +. . . "
        "visit_occurrence_id *. device_source_value device_source_concept_id +. +. +."
    ],
    "condition_era": [". person_id condition_concept_id condition_era_start_date . ."],
    "drug_era": [". person_id drug_concept_id drug_era_start_date . . ."],
    "note": [
        ". person_id note_date note_datetime . . note_title note_text . . . . *. . +. +.",
        ". person_id note_date note_datetime . note_text . . .",
    ],
    "concept": ["concept_id concept_name . vocabulary_id . . concept_code . . ."],
    "concept_relationship": ["concept_id_1 concept_id_2 relationship_id . . invalid_reason"],
    "concept_ancestor": ["ancestor_concept_id descendant_concept_id min_levels_of_separation ."],
}


def column_orders(table: str) -> list[list[str]]:
    """The table's columns in each version, the newest first."""
    return [
        [name.lstrip("+*^") for name in order.split() if name[0] not in later]
        for order in _ORDERS.get(table, [])
        for later in ("", "+", "+*", "+*^")
    ]


def fit_of(order: Sequence[str], rows: Sequence[Sequence[str | None]]) -> int:
    """How well some rows fit an order, for versions with as many columns: ids are filled, and are numbers."""
    cells = [
        cell for row in rows for name, cell in zip(order, row, strict=True) if name.endswith("_id") and cell
    ]
    return sum(1 if cell.isdigit() else -10 for cell in cells if cell != "NA")


def key_of(table: str) -> str:
    """A column by which the table's header is known."""
    return column_orders(table)[0][0] if table in VOCABULARY_TABLES else "person_id"
