# Celiac disease: the ICD-10 codes of the paper's Table S4, then their counterparts in ICD-9 and SNOMED CT.
codes:
  - ICD10CM/K90.0
  - ICD10/K90.0
  - DIAGNOSIS//ICD//10//K900
  - ICD9CM/579.0
  - DIAGNOSIS//ICD//9//5790
  - SNOMED/396331005
mapped: true
