# Celiac disease, as in Table S4 of the paper.
codes:
  - ICD10CM/K90.0
  - ICD10/K90.0
  - DIAGNOSIS//ICD//10//K900
