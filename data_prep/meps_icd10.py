"""The same survey as `data_prep.meps`, in the years of ICD-10: panels 21 and 22.

    python -m data_prep.meps_icd10 SOURCE DATA

SOURCE holds the same tables for 2016 to 2018, and meps_cond_icd10_labels.csv. `python -m data_prep.meps --help` has
the rest.
"""

from functools import partial

from data_prep import meps, script

ICD10 = meps.Era(
    range(21, 23),
    "ICD10CM",
    "ICD10CDX",
    "meps_cond_icd10_labels.csv",
    {
        "diabetes": "E10 E11",
        "heart_disease": "I20 I21 I25 I50",
        "depression": "F31 F32 F34 F39",
        "lung_disease": "J42 J43 J44 J45",
    },
)
convert = partial(meps.convert, era=ICD10)

if __name__ == "__main__":
    script.main(convert, __doc__)
