# Nonalcoholic fatty liver disease, as in Table S4 of the paper.
codes:
  - ICD10CM/K76.0
  - ICD10/K76.0
  - DIAGNOSIS//ICD//10//K760
