# Systemic lupus erythematosus: the ICD-10 codes of the paper's Table S4, then their counterparts in ICD-9 and SNOMED CT.
codes:
  - ICD10CM/M32*
  - ICD10/M32*
  - DIAGNOSIS//ICD//10//M32*
  - ICD9CM/710.0
  - DIAGNOSIS//ICD//9//7100
  - SNOMED/55464009
mapped: true
