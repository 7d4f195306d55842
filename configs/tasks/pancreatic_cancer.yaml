# Pancreatic cancer: the ICD-10 codes of the paper's Table S4, then their counterparts in ICD-9 and SNOMED CT.
codes:
  - ICD10CM/C25*
  - ICD10/C25*
  - DIAGNOSIS//ICD//10//C25*
  - ICD9CM/157*
  - DIAGNOSIS//ICD//9//157*
  - SNOMED/363418001
mapped: true
