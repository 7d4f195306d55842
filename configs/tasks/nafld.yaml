# Nonalcoholic fatty liver disease: the ICD-10 codes of the paper's Table S4, then their counterparts in ICD-9 and SNOMED CT.
codes:
  - ICD10CM/K76.0
  - ICD10/K76.0
  - DIAGNOSIS//ICD//10//K760
  - ICD9CM/571.8
  - DIAGNOSIS//ICD//9//5718
  - SNOMED/197315008
mapped: true
