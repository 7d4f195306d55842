# Heart attack: the ICD-10 codes of the paper's Table S4, then their counterparts in ICD-9 and SNOMED CT.
codes:
  - ICD10CM/I21*
  - ICD10/I21*
  - DIAGNOSIS//ICD//10//I21*
  - ICD9CM/410*
  - DIAGNOSIS//ICD//9//410*
  - SNOMED/22298006
mapped: true
